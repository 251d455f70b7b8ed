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
  for (const int branch : {1, 2}) {
    if (number_of(graph, node.inputs[branch]).value_or(0) != 0) return false;
  }
  const std::vector<NodeId>& compared = graph[node.inputs[0]].inputs;
  const auto is_branch = [&](NodeId id) { return id == node.inputs[1] || id == node.inputs[2]; };
  return (number_of(graph, compared[0]) == 0.0 && is_branch(compared[1])) ||
         (number_of(graph, compared[1]) == 0.0 && is_branch(compared[0]));
}

bool is_mild_power(const Graph& graph, const Node& power) {
  constexpr double kHighestMildPower = 8;
  const double exponent = number_of(graph, power.inputs[1]).value_or(-1);
  return exponent >= 0 && exponent <= kHighestMildPower && exponent == std::floor(exponent);
}

// Whether the function has a step, a pole, a period or the end of its domain at some value of `input`.
bool magnifies(const Graph& graph, const Node& map, NodeId input) {
  switch (map.as<Op>()) {
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::sign:
    case Op::rem:
    case Op::equal:
    case Op::sqrt:
    case Op::log:
    case Op::log1p:
    case Op::sin:
    case Op::cos:
    case Op::tan:
    case Op::bit_cast:
    case Op::asin:
    case Op::acos:
    case Op::acosh:
    case Op::atanh: return true;
    case Op::cast: return !is_float(map.dtype);
    case Op::div: return input == map.inputs[1];
    case Op::pow: return !is_mild_power(graph, map);
    default: return false;
  }
}

}  // namespace

bool makes_sensitive(const Graph& graph, const Node& reader, bool reader_is_sensitive, NodeId input) {
  // A comparison is a step, which it hands on to its operands.
  if (graph[input].dtype == DType::boolean) return !is_rectifier(graph, reader);
  switch (reader.kind) {
    case Kind::map:
      return magnifies(graph, reader, input) || (reader_is_sensitive && reader.as<Op>() != Op::is_nan);
    case Kind::sort:
    case Kind::suppress: return true;
    // These round many terms in an order of their own.
    case Kind::conv:
    case Kind::matmul:
    case Kind::attention:
    case Kind::recurrence:
    case Kind::softmax:
    case Kind::norm: return false;
    default: return reader_is_sensitive;
  }
}

}  // namespace outpace::passes
