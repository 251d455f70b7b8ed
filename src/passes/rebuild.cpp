#include "passes/rebuild.h"

namespace outpace::passes {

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
