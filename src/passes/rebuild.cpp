#include "passes/rebuild.h"

namespace outpace::passes {
namespace {

std::vector<int> use_counts(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Port& output : graph.outputs) ++uses[output.node];
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (uses[id] == 0) continue;
    for_each_distinct_input(graph[id], [&](NodeId input) { ++uses[input]; });
  }
  return uses;
}

}  // namespace

Graph without_unused_nodes(Graph graph) {
  const std::vector<int> uses = use_counts(graph);
  std::vector<NodeId> renamed(graph.size());
  NodeId kept = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0 && graph[id].kind != Kind::input) continue;
    for (NodeId& input : graph.nodes[id].inputs) input = renamed[input];
    if (kept != id) graph.nodes[kept] = std::move(graph.nodes[id]);
    renamed[id] = kept++;
  }
  graph.nodes.resize(kept);
  for (Port& port : graph.inputs) port.node = renamed[port.node];
  for (Port& port : graph.outputs) port.node = renamed[port.node];
  return graph;
}

std::vector<NodeId> move_into(Builder& builder, Graph graph) {
  std::vector<NodeId> renamed(graph.size());
  for (const Port& port : graph.inputs) {
    const Node& node = graph[port.node];
    builder.set_origins(node.origins);
    renamed[port.node] = builder.input(port.name, node.dtype, node.shape).id;
  }
  builder.set_origins({});
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node& node = graph.nodes[id];
    if (node.kind == Kind::input) continue;
    for (NodeId& input : node.inputs) input = renamed[input];
    renamed[id] = builder.add(std::move(node)).id;
  }
  return renamed;
}

}  // namespace outpace::passes
