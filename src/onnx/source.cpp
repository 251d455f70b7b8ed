#include "onnx/source.h"

#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace outpace::onnx {
namespace {

void add_outer_names(const SourceGraph& graph, std::vector<std::string>& names) {
  std::unordered_set<std::string_view> local;
  for (const ValueInfo& input : graph.inputs) local.insert(input.name);
  for (const StoredTensor& initializer : graph.initializers) local.insert(initializer.name);
  for (const SourceNode& node : graph.nodes) local.insert(node.outputs.begin(), node.outputs.end());

  for (const SourceNode& node : graph.nodes) {
    for (std::string& name : names_read_by(node)) {
      if (!local.contains(name)) names.push_back(std::move(name));
    }
  }
  for (const ValueInfo& output : graph.outputs) {
    if (!local.contains(output.name)) names.push_back(output.name);
  }
}

// For each node, the nodes whose outputs it reads.
std::vector<std::vector<int>> producers_of(const SourceGraph& graph) {
  std::unordered_map<std::string_view, int> writers;
  for (int index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& name : graph.nodes[index].outputs) {
      if (!name.empty() && !writers.emplace(name, index).second) {
        fail(ErrorKind::invalid_model, "the value '{}' is written more than once", name);
      }
    }
  }
  std::vector<std::vector<int>> producers(graph.nodes.size());
  for (int index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& name : names_read_by(graph.nodes[index])) {
      if (const auto writer = writers.find(name); writer != writers.end()) {
        producers[index].push_back(writer->second);
      }
    }
  }
  return producers;
}

}  // namespace

StoredTensor StoredTensor::of(std::string name, Tensor tensor) {
  return {std::move(name), element_type_of(tensor.dtype()), tensor.shape(), std::move(tensor)};
}

std::string to_string(const std::vector<Dim>& dims) {
  std::string text;
  for (const Dim& dim : dims) {
    if (!text.empty()) text += ", ";
    if (dim.is_fixed()) {
      text += std::to_string(dim.extent);
    } else {
      text += dim.symbol.empty() ? "?" : dim.symbol;
    }
  }
  return "[" + text + "]";
}

std::string display_name(const SourceNode& node) {
  if (!node.name.empty()) return node.name;
  for (const std::string& output : node.outputs) {
    if (!output.empty()) return output;
  }
  return node.op_type;
}

std::vector<std::string> names_read_by(const SourceNode& node) {
  std::vector<std::string> names;
  for (const std::string& input : node.inputs) {
    if (!input.empty()) names.push_back(input);
  }
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) add_outer_names(**subgraph, names);
  }
  return names;
}

std::vector<int> execution_order(const SourceGraph& graph) {
  enum class State : uint8_t { unseen, open, placed };
  std::vector<std::vector<int>> pending = producers_of(graph);
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<int> order;
  std::vector<int> path;  // explicit, since a chain of nodes may be deeper than the call stack
  for (int root = 0; root < graph.nodes.size(); ++root) {
    if (states[root] == State::unseen) path.push_back(root);
    while (!path.empty()) {
      const int index = path.back();
      if (pending[index].empty()) {
        states[index] = State::placed;
        order.push_back(index);
        path.pop_back();
        continue;
      }
      states[index] = State::open;
      const int producer = pending[index].back();
      pending[index].pop_back();
      if (states[producer] == State::open) {
        fail(ErrorKind::invalid_model, "the graph has a cycle through node '{}'",
             display_name(graph.nodes[producer]));
      }
      if (states[producer] == State::unseen) path.push_back(producer);
    }
  }
  return order;
}

std::vector<int> needed_nodes(const SourceGraph& graph) {
  std::unordered_set<std::string> needed_names;
  for (const ValueInfo& output : graph.outputs) needed_names.insert(output.name);

  const std::vector<int> order = execution_order(graph);
  std::vector<int> needed;
  for (auto index = order.rbegin(); index != order.rend(); ++index) {
    const SourceNode& node = graph.nodes[*index];
    bool is_needed = false;
    for (const std::string& output : node.outputs) is_needed |= needed_names.contains(output);
    if (!is_needed) continue;
    needed.push_back(*index);
    for (std::string& name : names_read_by(node)) needed_names.insert(std::move(name));
  }
  return {needed.rbegin(), needed.rend()};
}

const Function* find_function(const Source& source, const SourceNode& node) {
  for (const Function& function : source.functions) {
    if (function.name == node.op_type && function.domain == node.domain &&
        function.overload == node.overload) {
      return &function;
    }
  }
  return nullptr;
}

}  // namespace outpace::onnx
