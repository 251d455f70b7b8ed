#include "onnx/format/source.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"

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

std::vector<std::string> names_read_by_subgraphs(const SourceNode& node) {
  std::vector<std::string> names;
  for (const SourceGraph* subgraph : subgraphs_in(node.attributes)) add_outer_names(*subgraph, names);
  return names;
}

auto key_of_function(const Function& function) {
  return std::tie(function.name, function.domain, function.overload);
}

using Writers = std::unordered_map<std::string_view, int>;

Writers writers_of(const SourceGraph& graph) {
  Writers writers(graph.nodes.size());
  for (int index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& name : graph.nodes[index].outputs) {
      if (!name.empty() && !writers.emplace(name, index).second) {
        fail(ErrorKind::invalid_model, "the value '{}' is written more than once", name);
      }
    }
  }
  return writers;
}

// For each node, the nodes whose outputs it reads.
std::vector<std::vector<int>> producers_of(const SourceGraph& graph, const Writers& writers) {
  std::vector<std::vector<int>> producers(graph.nodes.size());
  for (int index = 0; index < graph.nodes.size(); ++index) {
    const SourceNode& node = graph.nodes[index];
    producers[index].reserve(node.inputs.size());
    const auto add = [&](const std::string& name) {
      if (const auto writer = writers.find(name); writer != writers.end())
        producers[index].push_back(writer->second);
    };
    std::ranges::for_each(node.inputs, add);
    std::ranges::for_each(names_read_by_subgraphs(node), add);
  }
  return producers;
}

std::vector<int> producers_first(const SourceGraph& graph, const std::vector<std::vector<int>>& producers) {
  enum class State : uint8_t { unseen, open, placed };
  std::vector<size_t> visited(graph.nodes.size());  // of each node's producers, from the last
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<int> order;
  std::vector<int> path;  // explicit, since a chain of nodes may be deeper than the call stack
  for (int root = 0; root < graph.nodes.size(); ++root) {
    if (states[root] == State::unseen) path.push_back(root);
    while (!path.empty()) {
      const int index = path.back();
      if (visited[index] == producers[index].size()) {
        states[index] = State::placed;
        order.push_back(index);
        path.pop_back();
        continue;
      }
      states[index] = State::open;
      const int producer = producers[index][producers[index].size() - ++visited[index]];
      if (states[producer] == State::open) {
        fail(ErrorKind::invalid_model, "the graph has a cycle through node '{}'",
             display_name(graph.nodes[producer]));
      }
      if (states[producer] == State::unseen) path.push_back(producer);
    }
  }
  return order;
}

}  // namespace

StoredTensor StoredTensor::of(std::string name, Tensor tensor) {
  return {std::move(name), element_type_of(tensor.dtype()), tensor.shape(), std::move(tensor)};
}

std::string to_string(const std::vector<Dim>& dims) {
  const auto text_of = [](const Dim& dim) {
    if (dim.is_fixed()) return std::to_string(dim.extent);
    return dim.symbol.empty() ? "?" : dim.symbol;
  };
  return "[" + joined(transformed(dims, text_of)) + "]";
}

std::optional<StoredTensor> stored_constant(const SourceNode& node) {
  if (node.op_type != "Constant" || !node.domain.empty() || node.outputs.size() != 1 ||
      node.attributes.size() != 1) {
    return std::nullopt;
  }
  const std::string& name = node.outputs[0];
  const Attribute& value = node.attributes.begin()->second;
  const auto of = [&]<typename T>(DType dtype, const Shape& shape, const T* elements) {
    Tensor tensor(dtype, shape);
    std::copy_n(elements, tensor.size(), tensor.data<T>());
    return StoredTensor::of(name, tensor);
  };
  if (const auto* real = std::get_if<float>(&value)) return of(DType::f32, {}, real);
  if (const auto* integer = std::get_if<int64_t>(&value)) return of(DType::i64, {}, integer);
  if (const auto* reals = std::get_if<std::vector<float>>(&value))
    return of(DType::f32, {std::ssize(*reals)}, reals->data());
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value))
    return of(DType::i64, {std::ssize(*integers)}, integers->data());
  const auto* tensor = std::get_if<StoredTensor>(&value);
  if (tensor == nullptr) return std::nullopt;
  StoredTensor named = *tensor;
  named.name = name;
  return named;
}

std::string display_name(const SourceNode& node) {
  if (!node.name.empty()) return node.name;
  for (const std::string& output : node.outputs) {
    if (!output.empty()) return output;
  }
  return node.op_type;
}

std::vector<const SourceGraph*> subgraphs_in(const AttributeMap& attributes) {
  std::vector<const SourceGraph*> subgraphs;
  for (const auto& [name, attribute] : attributes) {
    if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) subgraphs.push_back(subgraph->get());
  }
  return subgraphs;
}

std::vector<std::string> names_read_by(const SourceNode& node) {
  std::vector<std::string> names;
  for (const std::string& input : node.inputs) {
    if (!input.empty()) names.push_back(input);
  }
  for (std::string& name : names_read_by_subgraphs(node)) names.push_back(std::move(name));
  return names;
}

std::vector<int> execution_order(const SourceGraph& graph) {
  return producers_first(graph, producers_of(graph, writers_of(graph)));
}

std::vector<int> needed_nodes(const SourceGraph& graph) {
  const Writers writers = writers_of(graph);
  const std::vector<std::vector<int>> producers = producers_of(graph, writers);
  std::vector<bool> needed(graph.nodes.size());
  for (const ValueInfo& output : graph.outputs) {
    if (const auto writer = writers.find(output.name); writer != writers.end()) needed[writer->second] = true;
  }
  std::vector<int> order = producers_first(graph, producers);
  for (auto index = order.rbegin(); index != order.rend(); ++index) {
    if (!needed[*index]) continue;
    for (const int producer : producers[*index]) needed[producer] = true;
  }
  std::erase_if(order, [&](int index) { return !needed[index]; });
  return order;
}

const Function* find_function(const Source& source, const SourceNode& node) {
  const auto key = std::tie(node.op_type, node.domain, node.overload);
  const auto found = std::ranges::lower_bound(source.functions, key, {}, key_of_function);
  return found != source.functions.end() && key_of_function(*found) == key ? &*found : nullptr;
}

void sort_functions(Source& source) { std::ranges::stable_sort(source.functions, {}, key_of_function); }

}  // namespace outpace::onnx
