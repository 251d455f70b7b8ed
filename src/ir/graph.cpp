#include "ir/graph.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/error.h"
#include "ir/typing.h"

namespace outpace {
namespace {

void verify_node(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  for (const NodeId input : node.inputs) {
    if (input < 0 || input >= id) fail(ErrorKind::internal, "its input %{} does not come before it", input);
  }
  const std::vector<int>& origins = node.origins;
  if (std::adjacent_find(origins.begin(), origins.end(), std::greater_equal<>()) != origins.end() ||
      (!origins.empty() && (origins.front() < 0 || origins.back() >= graph.origins.size()))) {
    fail(ErrorKind::internal, "its origins are out of order or out of range");
  }
  const ResultType type = result_type(graph, node);
  if (type.dtype != node.dtype || type.shape != node.shape) {
    fail(ErrorKind::internal, "it is {}[{}] but should be {}[{}]", name_of(node.dtype), to_string(node.shape),
         name_of(type.dtype), to_string(type.shape));
  }
}

void verify_ports(const Graph& graph) {
  std::vector<int> port_count(graph.size());
  for (const Port& port : graph.inputs) {
    ensure(port.node >= 0 && port.node < graph.size(), "a graph's inputs are among its nodes");
    ++port_count[port.node];
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    ensure(port_count[id] == (graph[id].kind == Kind::input ? 1 : 0), "input nodes and input ports pair up");
  }
  for (const Port& port : graph.outputs) {
    ensure(port.node >= 0 && port.node < graph.size(), "a graph's outputs are among its nodes");
  }
}

std::vector<bool> needed_nodes(const Graph& graph) {
  std::vector<bool> needed(graph.size());
  for (const Port& port : graph.inputs) needed[port.node] = true;
  for (const Port& port : graph.outputs) needed[port.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId input : graph[id].inputs) needed[input] = true;
  }
  return needed;
}

}  // namespace

std::string_view name_of(Kind kind) {
  static constexpr std::array kNames = {
      "input",     "constant", "map",    "reduce",  "gather",   "reshape", "permute",    "broadcast", "slice",
      "pad",       "concat",   "window", "prefix",  "append",   "matmul",  "conv",       "softmax",   "norm",
      "attention", "scan",     "sort",   "scatter", "suppress", "fourier", "recurrence", "custom"};
  static_assert(kNames.size() == static_cast<size_t>(Kind::custom) + 1);
  return kNames[static_cast<size_t>(kind)];
}

std::vector<std::vector<NodeId>> consumers_of(const Graph& graph) {
  std::vector<std::vector<NodeId>> consumers(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId input : graph[id].inputs) {
      if (consumers[input].empty() || consumers[input].back() != id) consumers[input].push_back(id);
    }
  }
  return consumers;
}

Graph without_unused_nodes(Graph graph) {
  const std::vector<bool> needed = needed_nodes(graph);
  std::vector<NodeId> renamed(graph.size());
  NodeId kept = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    for (NodeId& input : graph.nodes[id].inputs) input = renamed[input];
    if (kept != id) graph.nodes[kept] = std::move(graph.nodes[id]);
    renamed[id] = kept++;
  }
  graph.nodes.resize(kept);
  for (Port& port : graph.inputs) port.node = renamed[port.node];
  for (Port& port : graph.outputs) port.node = renamed[port.node];
  return graph;
}

void verify(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    try {
      verify_node(graph, id);
    } catch (const Error& error) {
      fail(ErrorKind::internal, "internal error: node %{} ({}): {}", id, name_of(graph[id].kind),
           error.what());
    }
  }
  verify_ports(graph);
}

bool Fourier::takes(int64_t length) {
  constexpr int64_t kLongest = 4096;
  if (length < 2 || length > kLongest) return false;
  for (const int64_t factor : {2, 3, 5, 7}) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

}  // namespace outpace
