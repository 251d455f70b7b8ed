#include "region/depth_order.h"

#include <algorithm>
#include <numeric>

#include "region/node_classes.h"

namespace outpace {
namespace {

using Consumers = std::vector<std::vector<NodeId>>;

// Weights that a run unpacks wait for their product, so that they are not all in memory at once.
void delay_unpacking(const Graph& graph, const Consumers& consumers, std::vector<int>& depth) {
  std::vector<bool> is_fixed(graph.size()), is_unpacked(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    is_fixed[id] = node.kind != Kind::input && depth[id] == 0 &&
                   std::ranges::all_of(node.inputs, [&](NodeId input) { return is_fixed[input]; });
    is_unpacked[id] =
        is_fixed[id] && (is_byte(node.dtype) ||
                         std::ranges::any_of(node.inputs, [&](NodeId input) { return is_unpacked[input]; }));
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const std::vector<NodeId>& readers = consumers[id];
    const auto is_late = [&](NodeId reader) {
      return is_fixed[reader] || graph[reader].kind == Kind::matmul;
    };
    if (!is_unpacked[id] || graph[id].kind == Kind::constant || readers.empty() ||
        !std::ranges::all_of(readers, is_late))
      continue;
    depth[id] = depth[std::ranges::min(readers, {}, [&](NodeId reader) { return depth[reader]; })];
  }
}

}  // namespace

std::vector<NodeId> order_by_depth(const Graph& graph, const Consumers& consumers) {
  std::vector<int> depth(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId input : graph[id].inputs) depth[id] = std::max(depth[id], depth[input]);
    if (must_head(graph, graph[id]) || is_routine(graph[id])) ++depth[id];
  }
  delay_unpacking(graph, consumers, depth);
  std::vector<NodeId> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return depth[id]; });
  return order;
}

}  // namespace outpace
