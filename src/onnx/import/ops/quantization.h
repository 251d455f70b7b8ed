#pragma once

#include "ir/integer_products.h"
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

Value integer_matmul(ImportContext& context, const Integers& left, const Integers& right);
// The product of `x`, quantized dynamically, and of weights in steps of `scale`.
Value dynamically_quantized_matmul(ImportContext& context, Value x, const Integers& weights, Value scale);

}  // namespace outpace::onnx
