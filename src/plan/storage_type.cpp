#include "plan/storage_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "ir/constant_cache.h"
#include "region/fusion.h"

namespace outpace {
namespace {

constexpr float kLargestHalf = 65504, kLeastNormalHalf = 1.0F / 16384;
// If even the largest element is below this, the others lose digits as subnormal halves.
constexpr float kLeastScale = 1.0F / 1024;
constexpr double kUnbounded = 1e300, kMostGrowth = 16;
// The growth of a product of bytes until its scale is applied, which makes it an ordinary activation.
constexpr double kUnscaled = 1e200;
constexpr int64_t kSmallTensor = 4096;
constexpr int64_t kSmallConstant = 8192;

bool exceeds_half(const Tensor& tensor) {
  if (tensor.dtype() != DType::f32) return tensor.dtype() == DType::f64;
  // Magnitudes are in the order of their bits, and a maximum of integers is vectorized.
  constexpr int32_t kInfinity = 0x7F800000;
  int32_t bits = 0;
  for (const float value : std::span(tensor.data<float>(), tensor.size())) {
    const int32_t magnitude = std::bit_cast<int32_t>(value) & INT32_MAX;
    bits = std::max(bits, magnitude & -static_cast<int32_t>(magnitude < kInfinity));
  }
  const auto largest = std::bit_cast<float>(bits);
  return largest > kLargestHalf || (tensor.size() > kSmallConstant && largest > 0 && largest < kLeastScale);
}

bool exceeds_half(const Tensor& tensor, ConstantCache* constants) {
  if (constants == nullptr || tensor.dtype() != DType::f32 || tensor.size() <= kSmallConstant)
    return exceeds_half(tensor);
  return constants->answer(tensor.identity(), "exceeds half", [&] { return exceeds_half(tensor); }) != 0;
}

// The magnitude of a node that is one number everywhere, or else one.
double uniform_magnitude(const Graph& graph, NodeId id) {
  const Node& node = beneath_views(graph, graph[id]);
  return node.kind == Kind::constant && element_count(node.shape) == 1
             ? std::abs(node.as<Tensor>().real_at(0))
             : 1;
}

// An epsilon keeps a divisor or a logarithm's operand from zero, and a half would lose it.
bool applies_epsilon(const Graph& graph, const Node& node) {
  const Op op = node.as<Op>();
  return (op == Op::add || op == Op::sub || op == Op::max || op == Op::select) &&
         std::ranges::any_of(node.inputs, [&](NodeId input) {
           const double magnitude = uniform_magnitude(graph, input);
           return magnitude > 0 && magnitude < kLeastNormalHalf;
         });
}

double growth_of_map(const Graph& graph, const Node& node, double inherited) {
  if (applies_epsilon(graph, node)) return kUnbounded;
  switch (node.as<Op>()) {
    case Op::bit_cast:
    case Op::exp:
    case Op::expm1:
    case Op::sinh:
    case Op::cosh:
    case Op::pow: return kUnbounded;
    case Op::mul: {
      if (node.inputs[0] == node.inputs[1]) return kUnbounded;
      if (inherited == kUnscaled && is_float(node.dtype)) return 1;
      // Scaling a sum down makes it a mean again.
      const double scale =
          std::min({1.0, uniform_magnitude(graph, node.inputs[0]), uniform_magnitude(graph, node.inputs[1])});
      return std::max(1.0, inherited * scale);
    }
    case Op::cast:
      if (size_of(graph[node.inputs[0]].dtype) == 1 || is_byte(node.dtype)) return 1;
      return inherited == kUnscaled ? inherited : kUnbounded;
    case Op::to_float8:
    case Op::from_float8:
    case Op::sign:
    case Op::sin:
    case Op::cos:
    case Op::tanh:
    case Op::erf:
    case Op::sigmoid: return 1;
    default: return node.dtype == DType::boolean ? 1 : inherited;
  }
}

// How many times larger than an ordinary activation a node's values may be.
double growth_of(const Graph& graph, const Node& node, const std::vector<double>& growths,
                 ConstantCache* constants) {
  double inherited = 1;
  for (const NodeId input : node.inputs) inherited = std::max(inherited, growths[input]);
  switch (node.kind) {
    case Kind::constant: return exceeds_half(node.as<Tensor>(), constants) ? kUnbounded : 1;
    case Kind::map: return growth_of_map(graph, node, inherited);
    case Kind::reduce: {
      const Op op = node.as<Reduce>().op;
      if (op == Op::mul) return kUnbounded;
      if (op != Op::add || is_empty(node)) return inherited;
      const int64_t length = element_count(graph[node.inputs[0]].shape) / element_count(node.shape);
      return inherited * static_cast<double>(length);
    }
    case Kind::scan: {
      const auto [op, axis] = node.as<Scan>();
      if (op == Op::mul) return kUnbounded;
      return op == Op::add ? inherited * static_cast<double>(node.shape[axis]) : inherited;
    }
    case Kind::scatter: {
      const std::optional<Op> op = node.as<Scatter>().op;
      return op == Op::add || op == Op::mul ? kUnbounded
                                            : std::max(growths[node.inputs[0]], growths[node.inputs[2]]);
    }
    case Kind::recurrence: return node.as<Recurrence>().cell == Recurrence::Cell::relu ? kUnbounded : 1;
    case Kind::fourier:
    case Kind::custom: return kUnbounded;
    case Kind::gather: return growths[node.inputs[0]];
    case Kind::prefix: return 1;
    case Kind::append: return std::max(growths[node.inputs[0]], growths[node.inputs[1]]);
    case Kind::conv:
    case Kind::matmul: return is_byte(graph[node.inputs[0]].dtype) ? kUnscaled : 1;
    case Kind::attention:
    case Kind::softmax:
    case Kind::norm: return 1;
    default: return inherited;
  }
}

bool only_moves(const Node& node) {
  return is_strided_view(node.kind) || node.kind == Kind::pad || node.kind == Kind::concat ||
         node.kind == Kind::append || node.kind == Kind::window || node.kind == Kind::gather;
}

// The nodes from a rounding to the product that takes it as bytes. That rounding is much coarser than a
// half's.
std::vector<bool> quantizing_for_products(const Graph& graph) {
  std::vector<bool> quantizes(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    const bool adds = node.kind == Kind::map && node.as<Op>() == Op::add;
    const bool passes_on = is_anchor(graph, node) || (quantizes[id] && (is_byte(node.dtype) || adds));
    for (const NodeId input : node.inputs) {
      const Node& source = graph[input];
      const Op op = source.kind == Kind::map ? source.as<Op>() : Op::cast;
      const bool is_part =
          is_byte(source.dtype) || (!is_anchor(graph, node) && (op == Op::round || op == Op::add));
      quantizes[input] = quantizes[input] || (passes_on && is_part);
    }
  }
  return quantizes;
}

// What those roundings divide by a scale. Dynamic quantization takes that scale from the same tensor's
// extremes.
std::vector<bool> quantized_tensors(const Graph& graph, const std::vector<bool>& quantizes) {
  std::vector<bool> quantized(graph.size());
  const auto applies = [](const Node& node, Op op) { return node.kind == Kind::map && node.as<Op>() == op; };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!quantizes[id] || !applies(graph[id], Op::round)) continue;
    const Node& steps = beneath_views(graph, graph[graph[id].inputs[0]]);
    if (applies(steps, Op::div))
      quantized[&beneath_views(graph, graph[steps.inputs[0]]) - graph.nodes.data()] = true;
  }
  return quantized;
}

// Nodes that reach an equality, a rounding or an index through maps and views, where a last digit changes the
// outcome. At bfloat16, so do those that reach a norm: a transformer's residuals would gather a rounding of
// eight bits from every layer.
std::vector<bool> needing_every_digit(const Graph& graph, Precision precision) {
  std::vector<bool> needs(graph.size());
  const std::vector<bool> quantizes = quantizing_for_products(graph);
  const std::vector<bool> quantized = quantized_tensors(graph, quantizes);
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    const bool finds_range = node.kind == Kind::reduce && element_count(node.shape) == 1 &&
                             quantized[&beneath_views(graph, graph[node.inputs[0]]) - graph.nodes.data()];
    if (node.kind == Kind::attention && node.as<Attention>().has_survey) needs[node.inputs.back()] = true;
    if (is_anchor(graph, node) || finds_range) continue;
    const Op op = node.kind == Kind::map ? node.as<Op>() : Op::add;
    const bool rounds = op == Op::equal || op == Op::floor || op == Op::ceil || op == Op::round ||
                        op == Op::rem || op == Op::sin || op == Op::cos || op == Op::bit_cast ||
                        (op == Op::cast && !is_float(node.dtype)) || node.kind == Kind::sort ||
                        node.kind == Kind::suppress ||
                        (node.kind == Kind::norm && precision == Precision::bf16);
    for (const NodeId input : node.inputs)
      needs[input] = needs[input] || needs[id] || (rounds && !quantizes[id]);
    // What is added just before a softmax is a mask, which as an input may hold any number.
    if (node.kind == Kind::softmax) {
      const Node& scores = graph[node.inputs[0]];
      if (scores.kind == Kind::map && scores.as<Op>() == Op::add) needs[node.inputs[0]] = true;
    }
  }
  return needs;
}

// The results and operands of the nodes that keep float32, wherever their elements are moved to or from.
std::vector<bool> around_kept_nodes(const Graph& graph) {
  std::vector<bool> wide(graph.size()), operand(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    wide[id] = keeps_float32(graph.origins, node.origins) ||
               (only_moves(node) && std::ranges::any_of(node.inputs, [&](NodeId input) {
                  return wide[input] && is_float(graph[input].dtype) && element_count(graph[input].shape) > 1;
                }));
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (operand[id]) wide[id] = true;
    if (!keeps_float32(graph.origins, node.origins) && !(operand[id] && only_moves(node))) continue;
    for (const NodeId input : node.inputs) operand[input] = true;
  }
  return wide;
}

}  // namespace

bool keeps_float32(const std::vector<Origin>& all, const std::vector<int>& origins) {
  return std::ranges::any_of(origins, [&](int origin) { return all[origin].keeps_float32; });
}

DType operand_type(DType dtype, Precision precision) {
  if (dtype != DType::f32) return dtype;
  if (precision == Precision::fp16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

std::vector<StorageType> storage_types(const Graph& graph, Precision precision, ConstantCache* constants) {
  const auto consumers = consumers_of(graph);
  const std::vector<bool> exact = needing_every_digit(graph, precision);
  const std::vector<bool> kept = around_kept_nodes(graph);
  std::vector<double> growths(graph.size(), 1);
  std::vector<StorageType> types;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    // Scanning weights would cost time, and an anchor takes them in its own type regardless.
    const bool weights = node.kind == Kind::constant &&
                         std::all_of(consumers[id].begin(), consumers[id].end(),
                                     [&](NodeId consumer) { return is_anchor(graph, graph[consumer]); });
    if (operand_type(DType::f32, precision) != DType::f32 && !weights)
      growths[id] = growth_of(graph, node, growths, constants);
    const bool small =
        element_count(node.shape) <= (node.kind == Kind::constant ? kSmallConstant : kSmallTensor);
    const DType least =
        growths[id] > kMostGrowth || exact[id] || kept[id] ? node.dtype : operand_type(node.dtype, precision);
    types.push_back({least, small ? node.dtype : least});
  }
  return types;
}

}  // namespace outpace
