#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

// Questions about nodes, and small constructions, that several families of rules share.
namespace outpace::passes {

bool is_map(Value value, Op op);
bool multiplies_floats(Value value);  // a conv or matmul whose weights are floats
bool is_view(Kind kind);              // moves elements without computing on them
int64_t element_count_of(Value value);
std::vector<Value> inputs_of(Value value);

// A copy of the node's attributes: a reference would dangle once a rule adds a node.
template <typename T>
T attributes_of(Value value) {
  return value.node().as<T>();
}

// What a broadcast repeats, and any other value itself. The rank is the same.
Value compact(Value value);
bool varies_only_along(const Shape& compact_shape, int axis);

// The number in every element, if the node is a view of a constant with one element.
std::optional<double> number_of(const Graph& graph, NodeId id);
std::optional<double> number_of(Value value);

// For each node, whether it depends on no input.
std::vector<bool> constant_nodes(const Graph& graph);

// The function of the map `like`, applied to other operands of one shape.
Value remap(Value like, const std::vector<Value>& operands);

// map(op, {left, right}), computed before the broadcasts of its operands.
Value combine(Op op, Value left, Value right);

Value filled_like(Value like, double number);
Value scaled_by(Value value, double factor);  // adds no node for a factor of one

// Whether a factor is near enough to one that applying it elsewhere will not overflow or underflow.
bool is_ordinary_factor(double factor);

// A value as `factor * base`, with its multiplications and divisions by numbers peeled off while their
// product is ordinary.
struct Scaled {
  Value base;
  double factor = 1;
};
Scaled peel_factors(Value value);

// Whether a constant of a model can stand for `exact`, given how `type` rounds.
bool is_close(double written, double exact, DType type);

Axes inverse_of(const Axes& order);

Conv without_axis(Conv geometry, int spatial_axis);

// Of [N, D, C, H, W], the `count` planes that one tap along the depth meets, with zeros for the padding.
Value planes_at_tap(Value planes, const Conv& volume, int64_t tap, int64_t count);

}  // namespace outpace::passes
