#include "plan/decomposition.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/decompose.h"
#include "plan/mask_survey.h"
#include "plan/norm_axes.h"
#include "plan/storage_type.h"
#include "plan/strides.h"
#include "region/fusion.h"

namespace outpace {
namespace {

constexpr int64_t kLongRow = 32768, kLongColumn = 1024, kShortRow = 64;

int64_t looped_length(const Graph& graph, const Node& node) {
  return element_count(permuted(node.shape, looped_axes(graph, node)));
}

// Attention and packed weights that the back end cannot fuse, and a softmax or norm over so few, long rows
// that a step working row by row would leave the device idle. The reductions in their definitions can be
// split.
bool needs_decomposing(const Graph& graph, const Node& node, const PlanOptions& options) {
  if ((node.kind == Kind::softmax || node.kind == Kind::norm) && !is_empty(node)) {
    const int64_t length = looped_length(graph, node);
    return length > kLongRow && element_count(node.shape) / length < options.fewest_long_rows;
  }
  if (std::holds_alternative<PackedWeights>(node.attributes))
    return node.shape[0] > options.most_rows_with_packed_weights;
  if (node.kind != Kind::attention) return false;
  const int64_t width = std::max(graph[node.inputs[0]].shape[3], node.shape[3]);
  // Fused attention on tensor cores rounds its operands.
  const bool must_not_round =
      options.widest_attention != INT64_MAX && keeps_float32(graph.origins, node.origins);
  const bool lacks_type =
      node.dtype == DType::f64 || (node.dtype == DType::bf16 && !options.attends_in_bfloat16);
  return lacks_type || must_not_round || width > options.widest_attention || !is_anchor(graph, node);
}

// Combining the columns of a row takes the square of their number. On a GPU, a row that one block can hold
// and read in whole sectors is not worth more launches.
bool is_best_by_columns(const NormAxes& axes, const PlanOptions& options) {
  constexpr int64_t kWideColumns = 16, kNarrowestVector = 4;
  const int64_t columns = element_count(permuted(axes.shape, axes.inner)),
                depth = element_count(permuted(axes.shape, axes.outer));
  const bool fits_a_block = options.fewest_long_rows > 0 && columns * depth <= kLongRow &&
                            columns >= kWideColumns && columns % kNarrowestVector == 0;
  return !axes.outer.empty() && columns <= 2 * depth && !fits_a_block;
}

bool is_split(const Graph& graph, const Node& norm, const NormAxes& axes, const PlanOptions& options) {
  return needs_decomposing(graph, norm, options)
             ? axes.outer.empty() || is_best_by_columns(axes, options)
             : looped_length(graph, norm) >= kLongColumn && is_best_by_columns(axes, options);
}

// The norms to write anew, with how their axes lie in memory. They include those whose rows are interleaved,
// as an instance or group norm's are in a channels-last tensor, or lie there in another order.
std::map<NodeId, NormAxes> norms_to_rewrite(const Graph& graph, const PlanOptions& options) {
  std::map<NodeId, NormAxes> norms;
  std::vector<Axes> orders;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.kind != Kind::norm || is_empty(node) || looped_length(graph, node) < kShortRow) continue;
    if (orders.empty()) orders = natural_orders(graph);
    NormAxes axes = norm_axes(graph, node, orders);
    if (is_split(graph, node, axes, options) || (!axes.is_in_order && axes.shape != node.shape))
      norms[id] = std::move(axes);
  }
  return norms;
}

// The results of anchors, and what follows from them, that are stored in 16 bits.
std::vector<bool> rounded_to_halves(const Graph& graph, Precision precision, ConstantCache* constants) {
  const std::vector<StorageType> types = storage_types(graph, precision, constants);
  std::vector<bool> follows(graph.size()), rounded(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    follows[id] = is_anchor(graph, graph[id]) ||
                  std::ranges::any_of(graph[id].inputs, [&](NodeId input) { return follows[input]; });
    rounded[id] = follows[id] && is_half(types[id].preferred);
  }
  return rounded;
}

// The mean over `axes` at each position along them. Reaching it from `x` gives it the layout of `x`.
Value mean_everywhere(Value x, const Axes& axes) {
  if (axes.empty()) return x;
  Shape own = x.shape(), others = own;
  Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  for (const int axis : axes) others[axis] = 1;
  others.push_back(element_count(permuted(own, axes)));
  own.push_back(1);
  return x + reshape(mean(reshape(permute(x, order), others) - reshape(x, own), {x.rank()}), x.shape());
}

// The passes over the tensor measure each column for itself, so they read whole vectors. A small step then
// combines the columns of each row.
//
// One pass gives the variance as the mean square less the squared mean. That loses as many digits as rounding
// to 16 bits does, so other tensors get a second pass over their deviations.
Value norm_by_columns(Value x, const Norm& attributes, const NormAxes& axes, bool is_rounded) {
  if (axes.outer.empty()) return decompose(norm(x, {axes.inner, attributes.epsilon, attributes.centered}));
  const auto mean_of = [&](Value terms) { return mean_everywhere(mean(terms, axes.outer), axes.inner); };
  const Value wide = size_of(x.dtype()) < 4 ? cast(x, DType::f32) : x;
  const Value deviation = attributes.centered ? wide - mean_of(wide) : wide;
  const Value variance = attributes.centered && is_rounded
                             ? map(Op::max, {mean_of(wide * wide) - mean_of(wide) * mean_of(wide),
                                             x.builder->scalar(wide.dtype(), 0)})
                             : mean_of(deviation * deviation);
  return cast(deviation * (1.0 / map(Op::sqrt, {variance + attributes.epsilon})), x.dtype());
}

// With a loop for each axis in memory, it can read whole vectors.
Value norm_over(Value x, Norm attributes, const NormAxes& axes) {
  attributes.axes.clear();
  std::ranges::merge(axes.outer, axes.inner, std::back_inserter(attributes.axes));
  return norm(x, attributes);
}

// A chain of reshapes may lose an order of axes that its ends share.
Value reshaped_directly(Value x, const Shape& shape) {
  while (x.kind() == Kind::reshape) x = x.input(0);
  return reshape(x, shape);
}

bool is_spread_number(const Graph& graph, const Node& node) {
  return node.kind == Kind::broadcast && element_count(graph[node.inputs[0]].shape) == 1;
}

// The maps that read only a rewritten norm and single numbers, as its activation does, and the norm's new
// shape, which they take too. In the merged axes of a group norm they would lose its order in memory.
std::map<NodeId, Shape> maps_after(const Graph& graph, const std::map<NodeId, NormAxes>& norms) {
  std::map<NodeId, Shape> maps;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].kind != Kind::map) continue;
    std::set<Shape> shapes;
    for (const NodeId input : graph[id].inputs) {
      if (is_spread_number(graph, graph[input])) continue;
      shapes.insert(norms.contains(input)  ? norms.at(input).shape
                    : maps.contains(input) ? maps.at(input)
                                           : graph[id].shape);
    }
    if (shapes.size() == 1 && *shapes.begin() != graph[id].shape) maps[id] = *shapes.begin();
  }
  return maps;
}

Value map_in_shape(Builder& builder, Node node, const Shape& shape, const std::vector<Value>& values) {
  for (NodeId& input : node.inputs) {
    const Value x = values[input];
    const bool is_number = is_spread_number(builder.graph(), x.node());
    input =
        is_number ? broadcast(reshaped_directly(x.input(0), {}), shape).id : reshaped_directly(x, shape).id;
  }
  const Shape merged = std::exchange(node.shape, shape);
  return reshape(builder.add(std::move(node)), merged);
}

}  // namespace

std::optional<Graph> with_composites_decomposed(const Graph& graph, const PlanOptions& options,
                                                ConstantCache* constants) {
  const std::map<NodeId, NormAxes> norms = norms_to_rewrite(graph, options);
  const auto is_due = [&](const Node& node) { return needs_decomposing(graph, node, options); };
  const auto is_surveyed = [&](const Node& node) {
    return options.surveys_masks && node.kind == Kind::attention && !is_due(node) &&
           is_worth_surveying(graph, node);
  };
  if (norms.empty() && std::ranges::none_of(graph.nodes, is_due) &&
      std::ranges::none_of(graph.nodes, is_surveyed))
    return std::nullopt;
  const std::vector<bool> rounded =
      norms.empty() ? std::vector<bool>() : rounded_to_halves(graph, options.precision, constants);
  const std::map<NodeId, Shape> maps = maps_after(graph, norms);
  Builder builder;
  for (const Origin& origin : graph.origins) builder.add_origin(origin);
  std::vector<Value> values(graph.size());
  for (const Port& port : graph.inputs)
    values[port.node] = builder.input(port.name, graph[port.node].dtype, graph[port.node].shape);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    if (node.kind == Kind::input) continue;
    builder.set_origins(node.origins);
    if (const auto found = norms.find(id); found != norms.end()) {
      const Value x = reshaped_directly(values[node.inputs[0]], found->second.shape);
      const bool splits = is_split(graph, node, found->second, options);
      const Value normed = splits
                               ? norm_by_columns(x, node.as<Norm>(), found->second, rounded[node.inputs[0]])
                               : norm_over(x, node.as<Norm>(), found->second);
      values[id] = reshape(!splits && is_due(node) ? decompose(normed) : normed, node.shape);
    } else if (maps.contains(id)) {
      values[id] = map_in_shape(builder, std::move(node), maps.at(id), values);
    } else if (node.kind == Kind::reshape &&
               (norms.contains(node.inputs[0]) || maps.contains(node.inputs[0]))) {
      values[id] = reshaped_directly(values[node.inputs[0]], node.shape);
    } else {
      for (NodeId& input : node.inputs) input = values[input].id;
      values[id] = builder.add(std::move(node));
      if (is_due(graph[id])) values[id] = decompose(values[id]);
      if (is_surveyed(graph[id])) values[id] = with_survey(values[id]);
    }
  }
  for (const Port& port : graph.outputs) builder.output(port.name, values[port.node]);
  return builder.finish();
}

}  // namespace outpace
