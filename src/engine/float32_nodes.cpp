#include "engine/float32_nodes.h"

#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"
#include "onnx/format/source.h"

namespace outpace {
namespace {

bool is_separator(char letter) { return letter == '/' || letter == '.'; }

bool matches_start(std::string_view pattern, std::string_view name) {
  // For each length of a start of the name, whether the pattern so far matches it.
  std::vector<bool> matched(name.size() + 1);
  matched[0] = true;
  for (const char wanted : pattern) {
    if (wanted == '*') {
      std::fill(std::find(matched.begin(), matched.end(), true), matched.end(), true);
      continue;
    }
    for (size_t length = name.size(); length > 0; --length) {
      const char letter = name[length - 1];
      matched[length] = matched[length - 1] &&
                        (wanted == '?' || wanted == letter || (is_separator(wanted) && is_separator(letter)));
    }
    matched[0] = false;
  }
  for (size_t length = 1; length < name.size(); ++length) {
    if (matched[length] && (is_separator(name[length]) || is_separator(pattern.back()))) return true;
  }
  return matched.back();
}

// As the importer names them: a node in a function's body follows its caller and a '/'.
void collect_names(const onnx::Source& source, const onnx::SourceGraph& graph, const std::string& prefix,
                   std::set<const onnx::Function*>& entered, std::vector<std::string>& names) {
  for (const onnx::SourceNode& node : graph.nodes) {
    names.push_back(prefix + onnx::display_name(node));
    const onnx::Function* function = onnx::find_function(source, node);
    if (function != nullptr && entered.insert(function).second) {
      collect_names(source, function->body, names.back() + "/", entered, names);
      entered.erase(function);
    }
    for (const onnx::SourceGraph* subgraph : onnx::subgraphs_in(node.attributes))
      collect_names(source, *subgraph, prefix, entered, names);
  }
}

}  // namespace

bool Float32Nodes::is_pinned(std::string_view node) const {
  return std::ranges::any_of(pinned, [&](const std::string& pattern) { return matches_node(pattern, node); });
}

const Promotion* Float32Nodes::promotion_of(std::string_view node) const {
  for (size_t end = node.size(); end != std::string_view::npos && end > 0; end = node.rfind('/', end - 1)) {
    const auto found = promoted.find(std::string(node.substr(0, end)));
    if (found != promoted.end()) return &found->second;
  }
  return nullptr;
}

bool matches_node(std::string_view pattern, std::string_view node) {
  if (pattern.empty()) return false;
  return matches_start(pattern, node) || (node.starts_with('/') && matches_start(pattern, node.substr(1)));
}

std::vector<std::string> names_within(const onnx::SourceNode& node) {
  std::vector<std::string> names = {onnx::display_name(node)};
  for (const onnx::SourceGraph* subgraph : onnx::subgraphs_in(node.attributes)) {
    for (const onnx::SourceNode& inner : subgraph->nodes)
      std::ranges::move(names_within(inner), std::back_inserter(names));
  }
  return names;
}

void check_pins(const onnx::Source& source, const std::set<std::string>& pinned) {
  if (pinned.empty()) return;
  std::set<const onnx::Function*> entered;
  std::vector<std::string> names;
  collect_names(source, source.graph, "", entered, names);
  for (const std::string& pattern : pinned) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return matches_node(pattern, name); }))
      continue;
    fail(ErrorKind::bad_input,
         "no node matches '{}', which was to be kept in float32. {}Give a node's name, a module's, or a "
         "pattern with '*'.",
         pattern, guess_among(pattern, names));
  }
}

}  // namespace outpace
