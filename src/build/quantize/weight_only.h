#pragma once

#include "engine/float32_nodes.h"
#include "onnx/format/source.h"

namespace outpace {

struct FourBitModel {
  onnx::Source source;
  size_t layers = 0;
};

// Rounds the weights of the products to uint4, with a scale and a zero point for each block of a filter.
FourBitModel with_four_bit_weights(const onnx::Source& source, int64_t block, const Float32Nodes& kept);

}  // namespace outpace
