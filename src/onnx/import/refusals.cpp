#include "onnx/import/refusals.h"

#include <algorithm>

#include "onnx/import/custom_operators.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

constexpr size_t kNamesPerLine = 4;

// Nodes that are refused for one reason.
struct Group {
  const UnsupportedNode* first;
  std::string names;
  size_t count = 0;
};

}  // namespace

void Refusals::add(const SourceNode& node, const std::string& reason) {
  if (!listed_.insert(&node).second) return;
  nodes_.push_back({display_name(node), full_name(node.domain, node.op_type), reason});
}

void Refusals::add_unknown_operators(const SourceNode& node) {
  if (const Function* function = find_function(source_, node)) {
    add_unknown_operators(function->body);
  } else if (find_operator(node) == nullptr && CustomOperators::find(source_, node) == nullptr) {
    add(node, node.domain.empty() ? "the operator is not implemented"
                                  : "the operator is outside ONNX's default domain, and neither the model "
                                    "nor a custom operator defines it");
  }
  for (const SourceGraph* subgraph : subgraphs_in(node.attributes)) add_unknown_operators(*subgraph);
}

void Refusals::add_unknown_operators(const SourceGraph& graph) {
  if (!searched_.insert(&graph).second) return;
  for (const int index : needed_nodes(graph)) add_unknown_operators(graph.nodes[index]);
}

std::string Refusals::message() const {
  std::vector<Group> groups;
  for (const UnsupportedNode& node : nodes_) {
    auto group = std::find_if(groups.begin(), groups.end(), [&](const Group& candidate) {
      return candidate.first->op_type == node.op_type && candidate.first->reason == node.reason;
    });
    if (group == groups.end()) group = groups.insert(group, {&node});
    if (++group->count <= kNamesPerLine) group->names += (group->count > 1 ? ", '" : "'") + node.name + "'";
  }
  std::string text =
      fmt::format("the model has {} unsupported node{}:\n", nodes_.size(), nodes_.size() == 1 ? "" : "s");
  for (const Group& group : groups) {
    const std::string more =
        group.count > kNamesPerLine ? fmt::format(" and {} more", group.count - kNamesPerLine) : "";
    text +=
        printable(fmt::format("  {} {}{}: {}", group.first->op_type, group.names, more, group.first->reason));
    text += '\n';
  }
  return text +
         "Express them with other operators, or supply them as custom operators, as with --plugin FILE.";
}

std::vector<UnsupportedNode> unsupported_nodes(const Source& source) {
  Refusals refusals(source);
  refusals.add_unknown_operators(source.graph);
  return refusals.nodes();
}

void require_known_operators(const Source& source) {
  Refusals refusals(source);
  refusals.add_unknown_operators(source.graph);
  if (!refusals.nodes().empty()) throw MultilineError(ErrorKind::unsupported, refusals.message());
}

}  // namespace outpace::onnx
