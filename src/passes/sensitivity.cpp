#include "passes/sensitivity.h"

#include <cmath>

#include "passes/values.h"

namespace outpace::passes {
namespace {

bool is_ordering(const Node& node) {
  return node.kind == Kind::map && (node.as<Op>() == Op::less || node.as<Op>() == Op::less_equal);
}

// Such as select(x < 0, slope * x, x), which is continuous at zero.
bool is_rectifier(const Graph& graph, const Node& node) {
  if (node.kind != Kind::map || node.as<Op>() != Op::select || !is_ordering(graph[node.inputs[0]]))
    return false;
  const std::vector<NodeId>& compared = graph[node.inputs[0]].inputs;
  const auto is_branch = [&](NodeId id) { return id == node.inputs[1] || id == node.inputs[2]; };
  return (number_of(graph, compared[0]) == 0.0 && is_branch(compared[1])) ||
         (number_of(graph, compared[1]) == 0.0 && is_branch(compared[0]));
}

bool is_polynomial_power(const Graph& graph, const Node& power) {
  const double exponent = number_of(graph, power.inputs[1]).value_or(-1);
  return exponent >= 0 && exponent == std::floor(exponent);
}

// Whether the function has a step, a pole or the end of its domain at some value of `input`.
bool has_singularity(const Graph& graph, const Node& map, NodeId input) {
  switch (map.as<Op>()) {
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::sign:
    case Op::rem:
    case Op::equal:
    case Op::sqrt:
    case Op::log:
    case Op::asin:
    case Op::acos:
    case Op::acosh:
    case Op::atanh: return true;
    case Op::cast: return !is_float(map.dtype);
    case Op::div: return input == map.inputs[1];
    case Op::pow: return !is_polynomial_power(graph, map);
    default: return false;
  }
}

// No runtime promises the last bit of these, and one that tests for NaN ignores it.
bool forgets_last_bit(Op op) {
  return op == Op::exp || op == Op::sigmoid || op == Op::softplus || op == Op::is_nan;
}

}  // namespace

bool makes_sensitive(const Graph& graph, const Node& reader, bool reader_is_sensitive, NodeId input) {
  // A comparison is a step, which it hands on to its operands.
  if (graph[input].dtype == DType::boolean) return !is_rectifier(graph, reader);
  if (reader.kind != Kind::map)
    return reader_is_sensitive && (reader.kind == Kind::gather || is_view(reader.kind));
  return has_singularity(graph, reader, input) || (reader_is_sensitive && !forgets_last_bit(reader.as<Op>()));
}

}  // namespace outpace::passes
