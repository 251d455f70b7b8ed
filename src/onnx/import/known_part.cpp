#include "onnx/import/known_part.h"

#include <algorithm>
#include <map>
#include <set>

#include "onnx/import/refusals.h"

namespace outpace::onnx {
namespace {

bool uses_unknown_operator(const Source& source, const SourceNode& node) {
  Refusals refusals(source);
  refusals.add_unknown_operators(node);
  return !refusals.nodes().empty();
}

std::map<std::string, ValueInfo> values_of_fixed_shape(const SourceGraph& graph) {
  std::map<std::string, ValueInfo> fixed;
  for (const ValueInfo& info : graph.value_infos) {
    if (dtype_of(info.type) && info.dims && std::ranges::all_of(*info.dims, &Dim::is_fixed))
      fixed[info.name] = info;
  }
  return fixed;
}

}  // namespace

Source known_part(Source source) {
  SourceGraph& graph = source.graph;
  const std::map<std::string, ValueInfo> fixed = values_of_fixed_shape(graph);
  std::set<std::string> lost, wanted;
  for (const ValueInfo& output : graph.outputs) wanted.insert(output.name);
  std::vector<SourceNode> kept;
  for (const int index : needed_nodes(graph)) {
    const SourceNode& node = graph.nodes[index];
    const std::vector<std::string> read = names_read_by(node);
    const auto is_lost = [&](const std::string& name) { return lost.contains(name); };
    if (std::ranges::none_of(read, is_lost) && !uses_unknown_operator(source, node)) {
      kept.push_back(node);
      continue;
    }
    wanted.insert(read.begin(), read.end());
    for (const std::string& name : node.outputs) {
      if (fixed.contains(name)) {
        graph.inputs.push_back(fixed.at(name));
      } else if (!name.empty()) {
        lost.insert(name);
      }
    }
  }
  graph.nodes = std::move(kept);
  graph.outputs.clear();
  for (const std::string& name : wanted) {
    if (!name.empty() && !lost.contains(name)) graph.outputs.push_back({name});
  }
  return source;
}

}  // namespace outpace::onnx
