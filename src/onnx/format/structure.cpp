#include "onnx/format/structure.h"

#include <algorithm>
#include <unordered_map>

#include "base/model_limits.h"

namespace outpace::onnx {
namespace {

// What a graph comes to with its functions inlined.
struct Expansion {
  int64_t nodes = 0;
  int levels = 0;  // below its own

  void include(const Expansion& inner) {
    nodes += inner.nodes;
    levels = std::max(levels, inner.levels + 1);
  }
};

class StructureChecker {
 public:
  explicit StructureChecker(const Source& source) : source_(source) {}

  Expansion expand(const SourceGraph& graph, int depth) {
    require_depth_within_limit(depth);
    Expansion whole{std::ssize(graph.nodes)};
    for (const SourceNode& node : graph.nodes) {
      whole = with_subgraphs(whole, node.attributes, depth);
      if (const Function* function = find_function(source_, node))
        whole.include(expand(*function, depth + 1));
      require_within_limit(
          whole.nodes <= kMostNodes,
          "with its functions inlined, the model has more than the {} nodes that it may have", kMostNodes);
    }
    require_depth_within_limit(depth + whole.levels);
    execution_order(graph);
    return whole;
  }

 private:
  Expansion with_subgraphs(Expansion whole, const AttributeMap& attributes, int depth) {
    for (const SourceGraph* subgraph : subgraphs_in(attributes)) whole.include(expand(*subgraph, depth + 1));
    return whole;
  }

  Expansion expand(const Function& function, int depth) {
    const auto [entry, is_new] = by_function_.try_emplace(&function);
    std::optional<Expansion>& known = entry->second;
    if (is_new) known = with_subgraphs(expand(function.body, depth), function.attribute_defaults, depth);
    if (!known)
      fail(ErrorKind::invalid_model, "the function '{}' is recursive, which ONNX forbids", function.name);
    return *known;
  }

  const Source& source_;
  std::unordered_map<const Function*, std::optional<Expansion>> by_function_;  // empty while it is entered
};

}  // namespace

void require_depth_within_limit(int depth) {
  require_within_limit(depth <= kDeepestNesting,
                       "subgraphs and functions nest more than {} deep, which is the limit, or are recursive",
                       kDeepestNesting);
}

void check_structure(const Source& source) { StructureChecker(source).expand(source.graph, 0); }

}  // namespace outpace::onnx
