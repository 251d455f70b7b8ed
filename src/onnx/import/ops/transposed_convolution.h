#pragma once

#include "onnx/import/ops/op_node.h"

namespace outpace::onnx {

// ConvTranspose, as ordinary convolutions whose results are interleaved.
Value transposed_convolution(const OpNode& node);

}  // namespace outpace::onnx
