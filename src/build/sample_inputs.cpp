#include "build/sample_inputs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/ranges.h"
#include "base/spelling.h"
#include "onnx/import/trace.h"

namespace outpace {
namespace {

constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallestVocabulary = 1024;
constexpr int64_t kMostSettings = 16;  // elements of an input that holds settings rather than data

// What a node's readers need of its elements.
struct Demand {
  int64_t below = kUnbounded;   // the extent of the shortest axis that they index
  int64_t length = kUnbounded;  // the fewest positions that they are compared with
  bool positive = false;
  bool divides = false;
  bool scales = false;  // they multiply a larger tensor

  void include(const Demand& other) {
    below = std::min(below, other.below);
    length = std::min(length, other.length);
    positive = positive || other.positive;
    scales = scales || other.scales;
    divides = divides || other.divides;
  }
};

// Whether the elements of a node's operand reach its result unchanged.
bool passes_through(const Node& node, size_t operand) {
  switch (node.kind) {
    case Kind::reshape:
    case Kind::permute:
    case Kind::broadcast:
    case Kind::slice:
    case Kind::pad:
    case Kind::concat:
    case Kind::window: return true;
    case Kind::gather: return operand == 0;
    case Kind::map: {
      const Op op = node.as<Op>();
      return op == Op::cast || op == Op::min || op == Op::max || (op == Op::select && operand > 0);
    }
    default: return false;
  }
}

void demand_indices_in_range(const Graph& graph, const Node& node, std::vector<Demand>& demands) {
  const Axes& sources = node.as<Gather>().sources;
  size_t operand = 1;
  for (size_t axis = 0; axis < sources.size(); ++axis) {
    if (sources[axis] != Gather::kIndexed) continue;
    demands[node.inputs[operand++]].include({.below = graph[node.inputs[0]].shape[axis]});
  }
}

// If `length` is compared with what may be the positions along an axis, the extent of that axis.
int64_t count_of_positions(const Graph& graph, NodeId length, NodeId positions) {
  const auto own_shape = [&](NodeId id) -> const Shape& {
    return graph[graph[id].kind == Kind::broadcast ? graph[id].inputs[0] : id].shape;
  };
  const Shape &lengths = own_shape(length), &others = own_shape(positions);
  for (size_t axis = lengths.size(); axis-- > 0;) {
    if (lengths[axis] == 1 && others[axis] > 1) return others[axis];
  }
  return kUnbounded;
}

// What an operation needs of one of its operands.
Demand demand_of_map(const Graph& graph, const Node& node, size_t operand) {
  const bool is_spread = graph[node.inputs[operand]].kind == Kind::broadcast;
  switch (node.as<Op>()) {
    case Op::log:
    case Op::sqrt: return {.positive = true};
    case Op::div:
    case Op::rem: return {.divides = operand == 1};
    case Op::mul: return {.scales = is_spread};
    case Op::less:
    case Op::less_equal:
      return {.length = count_of_positions(graph, node.inputs[operand], node.inputs[1 - operand])};
    default: return {};
  }
}

std::vector<Demand> demands_of(const Graph& graph) {
  std::vector<Demand> demands(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (passes_through(node, operand)) demands[node.inputs[operand]].include(demands[id]);
      if (node.kind == Kind::map) demands[node.inputs[operand]].include(demand_of_map(graph, node, operand));
    }
    if (node.kind == Kind::gather) demand_indices_in_range(graph, node, demands);
  }
  return demands;
}

template <typename Generate>
Tensor generated(DType dtype, Shape shape, Generate generate) {
  Tensor tensor(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::of(dtype, generate(i)));
  return tensor;
}

Tensor uniform_integers(const Node& input, int64_t count, std::mt19937_64& random) {
  const int bits = input.dtype == DType::u8 ? 8 : 8 * size_of(input.dtype) - 1;
  const double largest =
      std::min(static_cast<double>(std::max<int64_t>(count, 1) - 1), std::ldexp(1.0, bits) - 1);
  std::uniform_int_distribution<int64_t> uniform(0, static_cast<int64_t>(largest));
  return generated(input.dtype, input.shape, [&](int64_t) { return static_cast<double>(uniform(random)); });
}

// A vocabulary starts with its special and its commonest tokens, which cause a language model's largest
// values. Steps of the golden ratio spread evenly, so that even a short input holds those.
Tensor zipf_integers(const Node& input, int64_t count, std::mt19937_64& random) {
  const double start = std::uniform_real_distribution<double>()(random);
  return generated(input.dtype, input.shape, [&](int64_t i) {
    const double share = std::fmod(start + std::numbers::phi * static_cast<double>(i), 1.0);
    return std::floor(std::pow(static_cast<double>(count), share)) - 1;
  });
}

Tensor padding_mask(const Node& input) {
  const int64_t row = input.shape.empty() ? 1 : input.shape.back();
  return generated(input.dtype, input.shape, [&](int64_t i) { return i % row < row - row / 4 ? 1.0 : 0.0; });
}

Tensor sample(const std::string& name, const Node& input, const Demand& demand, std::mt19937_64& random) {
  if (input.dtype == DType::boolean) return padding_mask(input);
  if (demand.below != kUnbounded) {
    const bool tokens = demand.below >= kSmallestVocabulary && size_of(input.dtype) >= 4;
    return (tokens ? zipf_integers : uniform_integers)(input, demand.below, random);
  }
  if (demand.divides) {
    // Near zero, a rate such as a speed would blow up whatever it divides, which may be a length.
    std::uniform_real_distribution<double> from_one(1, 2);
    return generated(input.dtype, input.shape, [&](int64_t) { return from_one(random); });
  }
  if (lowercase(name).find("mask") != std::string::npos) return padding_mask(input);
  if (demand.length != kUnbounded && !is_float(input.dtype))
    return generated(input.dtype, input.shape, [&](int64_t) { return static_cast<double>(demand.length); });
  if (input.dtype == DType::u8) return uniform_integers(input, 256, random);
  if (!is_float(input.dtype)) return uniform_integers(input, 2, random);
  if (demand.scales && element_count(input.shape) <= kMostSettings) {
    // A setting such as a pace. At zero or below, it would leave little of what it multiplies.
    std::uniform_real_distribution<double> near_one(0.75, 1.25);
    return generated(input.dtype, input.shape, [&](int64_t) { return near_one(random); });
  }
  if (!demand.positive) return normal_tensor(input.dtype, input.shape, 1, random);
  std::lognormal_distribution<double> positive;
  return generated(input.dtype, input.shape, [&](int64_t) { return positive(random); });
}

}  // namespace

Tensor normal_tensor(DType dtype, Shape shape, double deviation, std::mt19937_64& random) {
  std::normal_distribution<double> normal(0, deviation);
  return generated(dtype, std::move(shape), [&](int64_t) { return normal(random); });
}

std::vector<NamedTensor> sample_inputs(const Graph& graph) {
  const std::vector<Demand> demands = demands_of(graph);
  std::mt19937_64 random;
  return transformed(graph.inputs, [&](const Port& port) {
    return NamedTensor{port.name, sample(port.name, graph[port.node], demands[port.node], random)};
  });
}

std::vector<NamedTensor> sample_inputs(const onnx::Source& source, const InputShapes& shapes) {
  return sample_inputs(onnx::import_until_read(source, Signature(source).checked(shapes)));
}

std::string shapes_text(const std::vector<NamedTensor>& inputs) {
  return first_few(
      transformed(inputs, [](const NamedTensor& input) { return to_string(input.tensor.shape()); }));
}

}  // namespace outpace
