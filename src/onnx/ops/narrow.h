#pragma once

#include "onnx/ops/op_node.h"

// Integers of 2 and 4 bits and floats of 4 and 8, which the graph holds in wider types.
namespace outpace::onnx {

Binding constant_of(Builder& builder, const StoredTensor& tensor);

// These two take a tensor of any type, narrow or not.
Value numbers_of(const Binding& binding);
ElementType type_of(const Binding& binding);

// ONNX's Cast. Unless `saturate`, a number beyond a narrow float's range becomes infinity or NaN.
Binding cast_to(Value x, ElementType type, bool saturate);

// Rounds floats to the nearest value of `type`, halves to even. An integer type always saturates.
Binding round_to(Value x, ElementType type, bool saturate);

}  // namespace outpace::onnx
