#include "report/explain/model_nodes.h"

#include <algorithm>
#include <map>
#include <set>

#include "build/probes.h"
#include "region/fusion.h"

namespace outpace {
namespace {

Role role_of(const Graph& graph, const Node& node) {
  if (is_anchor(graph, node)) return Role::anchor;
  if (is_short_reduction(graph, node)) return Role::short_reduction;
  if (node.kind == Kind::reduce || !looped_axes(graph, node).empty()) return Role::reduction;
  if (node.kind == Kind::permute) return Role::transpose;
  return is_strided_view(node.kind) ? Role::view : Role::map;
}

// Roughly how many additions' time the node takes.
int64_t work_of(const Graph& graph, const Node& node) {
  constexpr int64_t kOfAFunction = 8, kOfALookUp = 24, kOfAPower = 32;
  if (is_strided_view(node.kind) && node.kind != Kind::permute) return 0;
  if (node.kind == Kind::reduce) return element_count(graph[node.inputs[0]].shape);
  int64_t each = node.kind == Kind::gather ? kOfALookUp : 1;
  if (node.kind == Kind::softmax || node.kind == Kind::norm) each = kOfAFunction;
  if (node.kind == Kind::map && node.as<Op>() >= Op::exp && node.as<Op>() <= Op::gelu_tanh)
    each = kOfAFunction;
  if (node.kind == Kind::map && node.as<Op>() == Op::pow) {
    // One exponent for all is usually a square or a root.
    const Node& exponent = graph[node.inputs[1]];
    const Node& own = exponent.kind == Kind::broadcast ? graph[exponent.inputs[0]] : exponent;
    if (element_count(own.shape) > 1) each = kOfAPower;
  }
  return each * element_count(node.shape);
}

std::string scope_in(const std::string& name, char separator) {
  const size_t start = name.find_first_not_of(separator), end = name.rfind(separator);
  if (end == std::string::npos || start >= end) return "";
  std::string scope = name.substr(start, end - start);
  std::ranges::replace(scope, separator, '/');
  return scope;
}

// By node name, for exporters that number their nodes but name weights as in "stem.0.conv.weight".
std::map<std::string, std::string> modules_by_weights(const onnx::SourceGraph& graph) {
  std::set<std::string> weights;
  for (const onnx::StoredTensor& tensor : graph.initializers) weights.insert(tensor.name);
  std::map<std::string, std::string> of_nodes, of_values;
  for (const int index : onnx::execution_order(graph)) {
    const onnx::SourceNode& node = graph.nodes[index];
    std::string own, inherited;
    for (const std::string& input : node.inputs) {
      if (own.empty() && weights.contains(input)) own = scope_in(input, '.');
      if (inherited.empty()) inherited = of_values[input];
    }
    const std::string& module = of_nodes[onnx::display_name(node)] = own.empty() ? inherited : own;
    for (const std::string& output : node.outputs) of_values[output] = module;
  }
  return of_nodes;
}

}  // namespace

std::vector<bool> depends_on_inputs(const Graph& graph) {
  std::vector<bool> depends(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    depends[id] = graph[id].kind == Kind::input || graph[id].kind == Kind::custom ||
                  std::ranges::any_of(graph[id].inputs, [&](NodeId input) { return bool{depends[input]}; });
  }
  return depends;
}

std::vector<ModelNode> model_nodes(const onnx::Source& source, const Graph& imported) {
  std::map<std::string, std::string> by_weights = modules_by_weights(source.graph);
  std::vector<ModelNode> nodes;
  for (const auto& [name, op_type, keeps_float32] : imported.origins) {
    const bool is_path = name.find('/') != std::string::npos;
    nodes.push_back({name, op_type, is_path ? scope_in(name, '/') : by_weights[name]});
  }
  const std::vector<bool> computed = depends_on_inputs(imported);
  for (NodeId id = 0; id < imported.size(); ++id) {
    for (const int origin : imported[id].origins) {
      nodes[origin].work += work_of(imported, imported[id]);
      // A report's graph has a fixed key for its random numbers, but a run computes them.
      if (computed[id] || draws_random_numbers(nodes[origin].op_type))
        nodes[origin].role = std::max(nodes[origin].role, role_of(imported, imported[id]));
    }
  }
  return nodes;
}

}  // namespace outpace
