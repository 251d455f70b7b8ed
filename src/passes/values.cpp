#include "passes/values.h"

#include <algorithm>
#include <cmath>

namespace outpace::passes {

bool is_map(Value value, Op op) { return value.kind() == Kind::map && value.node().as<Op>() == op; }

bool multiplies_floats(Value value) {
  return (value.kind() == Kind::conv || value.kind() == Kind::matmul) && is_float(value.input(1).dtype());
}

bool is_view(Kind kind) {
  return kind == Kind::reshape || kind == Kind::permute || kind == Kind::broadcast || kind == Kind::slice ||
         kind == Kind::pad || kind == Kind::concat || kind == Kind::window;
}

int64_t element_count_of(Value value) { return element_count(value.node().shape); }

std::vector<Value> inputs_of(Value value) {
  std::vector<Value> inputs;
  inputs.reserve(value.node().inputs.size());
  for (const NodeId id : value.node().inputs) inputs.push_back({value.builder, id});
  return inputs;
}

Value compact(Value value) {
  while (value.kind() == Kind::broadcast) value = value.input(0);
  return value;
}

bool varies_only_along(const Shape& compact_shape, int axis) {
  return element_count(compact_shape) == compact_shape[axis];
}

std::optional<double> number_of(const Graph& graph, NodeId id) {
  const auto keeps_elements = [](Kind kind) {
    return kind == Kind::broadcast || kind == Kind::reshape || kind == Kind::permute || kind == Kind::slice;
  };
  constexpr int kMostViews = 16;
  for (int count = 0; count < kMostViews && keeps_elements(graph[id].kind); ++count) id = graph[id].inputs[0];
  if (graph[id].kind != Kind::constant || graph[id].as<Tensor>().size() != 1) return std::nullopt;
  return graph[id].as<Tensor>().real_at(0);
}

std::optional<double> number_of(Value value) { return number_of(value.builder->graph(), value.id); }

std::vector<bool> constant_nodes(const Graph& graph) {
  std::vector<bool> constant(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    constant[id] = graph[id].kind != Kind::input && graph[id].kind != Kind::custom &&
                   std::ranges::all_of(graph[id].inputs, [&](NodeId input) { return constant[input]; });
  }
  return constant;
}

Value remap(Value like, const std::vector<Value>& operands) {
  Node node{Kind::map, like.dtype(), operands[0].shape(), {}, attributes_of<Op>(like)};
  for (const Value operand : operands) node.inputs.push_back(operand.id);
  return like.builder->add(std::move(node));
}

Value combine(Op op, Value left, Value right) {
  return broadcast(map(op, {compact(left), compact(right)}), left.shape());
}

Value filled_like(Value like, double number) {
  return broadcast(like.builder->scalar(like.dtype(), number), like.shape());
}

Value scaled_by(Value value, double factor) { return factor == 1 ? value : value * factor; }

bool is_ordinary_factor(double factor) { return std::abs(factor) >= 0x1p-40 && std::abs(factor) <= 0x1p40; }

Scaled peel_factors(Value value) {
  Scaled scaled{value};
  constexpr int kMostFactors = 16;
  for (int count = 0; count < kMostFactors; ++count) {
    if (!is_map(scaled.base, Op::mul) && !is_map(scaled.base, Op::div)) break;
    const bool divides = is_map(scaled.base, Op::div);
    const int side = divides || number_of(scaled.base.input(1)) ? 1 : 0;
    const std::optional<double> number = number_of(scaled.base.input(side));
    const double factor = divides ? scaled.factor / number.value_or(0) : scaled.factor * number.value_or(0);
    if (!is_ordinary_factor(factor)) break;
    scaled = {scaled.base.input(1 - side), factor};
  }
  return scaled;
}

bool is_close(double written, double exact, DType type) {
  double tolerance = 3e-6;  // formulas are often written with six digits
  if (type == DType::f64) tolerance = 1e-12;
  if (type == DType::f16) tolerance = 2e-3;
  if (type == DType::bf16) tolerance = 1.6e-2;
  return std::abs(written - exact) <= tolerance * std::abs(exact);
}

Axes inverse_of(const Axes& order) {
  Axes inverse(order.size());
  for (int axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

Conv without_axis(Conv geometry, int spatial_axis) {
  for (Shape* values : {&geometry.strides, &geometry.dilations, &geometry.pads_before, &geometry.pads_after})
    values->erase(values->begin() + spatial_axis);
  return geometry;
}

Value planes_at_tap(Value planes, const Conv& volume, int64_t tap, int64_t count) {
  Shape shape = planes.shape();
  shape[1] = count;
  const Value padded = pad(planes, {0, volume.pads_before[0], 0, 0, 0}, {0, volume.pads_after[0], 0, 0, 0},
                           planes.builder->scalar(planes.dtype(), 0));
  return slice(padded, {0, tap * volume.dilations[0], 0, 0, 0}, {1, volume.strides[0], 1, 1, 1}, shape);
}

}  // namespace outpace::passes
