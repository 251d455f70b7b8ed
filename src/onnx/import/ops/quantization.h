#pragma once

#include "onnx/import/ops/op_node.h"

namespace outpace::onnx {

// Gives each element of `x` the scale or zero point of its block along `axis`.
Value repeated_in_blocks(Value parameter, Value x, int axis, int64_t block);

// `steps` counts in units of the scale. Integers are rounded before they are shifted, which decides ties.
Binding quantized(Value steps, Value zero_point, ElementType type, bool saturate);

struct Quantized {
  Value numbers, scale, zero_point;
};

// As uint8, over the range of `x` and zero.
Quantized quantized_dynamically(Value x);

// The product of `x`, so quantized, and of weights that are given as centered `steps` of `scale`.
Value dynamically_quantized_matmul(Value x, Value steps, Value scale);

}  // namespace outpace::onnx
