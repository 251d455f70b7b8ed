#pragma once

#include "onnx/import/ops/op_node.h"

// Integers of 2 and 4 bits and floats of 4 and 8, which the graph holds in wider types.
namespace outpace::onnx {

Binding constant_of(Builder& builder, const StoredTensor& tensor);

// These take a tensor of any type, narrow or not.
Value numbers_of(const Binding& binding);
ElementType type_of(const Binding& binding);
Binding typed_like(const Binding& binding, Value numbers);

// Between a tensor and the form that it has as a model's input or output (see narrow_type.h).
Binding from_port(Value port, ElementType type);
Value to_port(const Binding& binding);

// ONNX's Cast. Unless `saturate`, a number beyond a narrow float's range becomes infinity or NaN.
// `rounding` is "up", "down" or "nearest", and applies to float8e8m0 alone.
Binding cast_to(Value x, ElementType type, bool saturate, std::string_view rounding = "up");

// A float beyond the range of a 2- or 4-bit integer wraps in some runtimes and gives zero in others.
void refuse_undefined_cast(const OpNode& node, Value x, ElementType type);

// Rounds floats to the nearest value of `type`, halves to even. An integer type always saturates.
Binding round_to(Value x, ElementType type, bool saturate);

// ONNX's BitCast.
Binding reinterpreted(const Binding& binding, ElementType type);

// Makes an operator of a function that only moves the elements of input 0, whatever their type.
template <Value (*function)(const OpNode& node, Value x)>
Bindings moving(const OpNode& node) {
  require(node.has_input(0), "input 0 is missing");
  return {typed_like(node.binding(0), function(node, numbers_of(node.binding(0))))};
}

}  // namespace outpace::onnx
