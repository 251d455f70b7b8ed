#pragma once

#include <vector>

#include "build/quantize/observation.h"
#include "onnx/format/source.h"

namespace outpace {

// How the inputs of a group are quantized: as round(x / smoothing / scale) + zero_point in uint8, or as the
// float8 nearest to x / scale.
struct InputRange {
  float scale = 1;
  int zero_point = 0;
  std::vector<float> smoothing;  // by channel, or none. The weights are multiplied by it
};

// The one that causes the least squared error in the layers' results.
InputRange choose_range(const LayerGroup& group, const GroupValues& values, Quantization type);

// Symmetric, with a scale for each filter.
struct QuantizedWeights {
  onnx::StoredTensor codes;
  Tensor scales;
};
QuantizedWeights quantize_weights(const Layer& layer, const std::vector<float>& smoothing, Quantization type);

}  // namespace outpace
