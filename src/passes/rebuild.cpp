#include "passes/rebuild.h"

#include <algorithm>

namespace outpace::passes {

std::vector<NodeId> distinct_inputs(const Node& node) {
  std::vector<NodeId> inputs = node.inputs;
  std::ranges::sort(inputs);
  inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
  return inputs;
}

std::vector<int> use_counts(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (const Port& output : graph.outputs) ++uses[output.node];
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (uses[id] == 0) continue;
    for (const NodeId input : distinct_inputs(graph[id])) ++uses[input];
  }
  return uses;
}

Graph without_unused_nodes(const Graph& graph) { return Rebuild(graph).finish(); }

Rebuild::Rebuild(const Graph& source) : source_(source), values_(source.size(), -1) {
  for (const Origin& origin : source.origins) builder_.add_origin(origin);
  for (const Port& port : source.inputs) {
    const Node& node = source[port.node];
    builder_.set_origins(node.origins);
    replace(port.node, builder_.input(port.name, node.dtype, node.shape));
  }
}

Value Rebuild::at(NodeId id) {
  if (values_[id] < 0) {
    Node node = source_[id];
    for (NodeId& input : node.inputs) input = at(input).id;
    builder_.set_origins(node.origins);
    replace(id, builder_.add(std::move(node)));
  }
  return {&builder_, values_[id]};
}

void Rebuild::add_outputs() {
  for (const Port& port : source_.outputs) builder_.output(port.name, at(port.node));
}

Graph Rebuild::finish() {
  const std::vector<int> uses = use_counts(source_);
  for (NodeId id = 0; id < source_.size(); ++id) {
    if (uses[id] > 0) at(id);
  }
  add_outputs();
  return builder_.finish();
}

}  // namespace outpace::passes
