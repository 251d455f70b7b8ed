#pragma once

#include "onnx/import/ops/op_node.h"

// Exact products of 8-bit numbers on the kernels for floats. Less its zero point, such a number is exact even
// in bfloat16, and a short sum of their products is exact in float32.
namespace outpace::onnx {

// An operand of 8 bits at most, less its zero point, as float32.
Value centered(Value x, const std::optional<Value>& zero_point);

// These take centered integers, and give int32.
Value integer_matmul(Value left, Value right);
Value integer_convolution(const OpNode& node, Value x, Value weights);

}  // namespace outpace::onnx
