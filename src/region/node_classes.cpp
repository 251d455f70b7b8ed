#include "region/node_classes.h"

#include <algorithm>

#include "region/views.h"

namespace outpace {
namespace {

constexpr int64_t kLongestUnrolledReduction = 16;

}  // namespace

bool is_empty(const Node& node) {
  return std::find(node.shape.begin(), node.shape.end(), 0) != node.shape.end();
}

bool is_anchor(const Graph& graph, const Node& node) {
  if (node.kind != Kind::conv && node.kind != Kind::matmul && node.kind != Kind::attention) return false;
  return !is_empty(node) && std::none_of(node.inputs.begin(), node.inputs.end(),
                                         [&](NodeId input) { return is_empty(graph[input]); });
}

bool is_routine(const Node& node) {
  return node.kind >= Kind::scan && node.kind <= Kind::custom && !is_empty(node);
}

Axes looped_axes(const Graph& graph, const Node& node) {
  if (is_empty(node)) return {};
  if (node.kind == Kind::softmax) return {node.as<Softmax>().axis};
  if (node.kind == Kind::norm) return node.as<Norm>().axes;
  if (node.kind != Kind::reduce) return {};
  const int64_t length = element_count(graph[node.inputs[0]].shape) / element_count(node.shape);
  return length > kLongestUnrolledReduction ? node.as<Reduce>().axes : Axes{};
}

bool is_short_reduction(const Graph& graph, const Node& node) {
  return node.kind == Kind::reduce && graph[node.inputs[0]].kind != Kind::window &&
         looped_axes(graph, node).empty();
}

const Node& beneath_views(const Graph& graph, const Node& node) {
  const Node* source = &node;
  for (int depth = 0; depth < kDeepestChain && is_strided_view(source->kind); ++depth)
    source = &graph[source->inputs[0]];
  return *source;
}

bool samples_image(const Graph& graph, const Node& node) {
  constexpr int64_t kFewestChannels = 8, kSparsest = 8;
  if (node.kind != Kind::gather || is_empty(node)) return false;
  const Node& image = graph[node.inputs[0]];
  const Axes& sources = node.as<Gather>().sources;
  if (image.rank() < 4 || image.rank() > 5 || sources[1] == Gather::kIndexed ||
      image.shape[1] < kFewestChannels || !is_float(image.dtype) ||
      std::count(sources.begin() + 2, sources.end(), Gather::kIndexed) != image.rank() - 2 ||
      element_count(node.shape) < element_count(image.shape) / kSparsest ||
      beneath_views(graph, image).kind == Kind::constant)
    return false;
  const auto is_shared_by_channels = [&](NodeId id) {
    return graph[id].kind == Kind::broadcast && graph[graph[id].inputs[0]].shape[sources[1]] == 1;
  };
  if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_shared_by_channels)) return false;
  // A resize takes the same columns of every row, and is fast in any layout.
  const Shape& columns = graph[graph[node.inputs.back()].inputs[0]].shape;
  return element_count(columns) > std::ranges::max(columns);
}

bool is_transpose(const Graph& graph, const Node& node) {
  return node.kind == Kind::permute && beneath_views(graph, node).kind != Kind::constant;
}

const Shape& domain_of(const Graph& graph, const Node& node) {
  return looped_axes(graph, node).empty() ? node.shape : graph[node.inputs[0]].shape;
}

bool must_head(const Graph& graph, const Node& node) {
  return is_anchor(graph, node) || !looped_axes(graph, node).empty();
}

}  // namespace outpace
