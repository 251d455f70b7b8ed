#include "report/explain/removed_nodes.h"

#include <charconv>
#include <map>
#include <optional>
#include <vector>

#include "simplify/simplify.h"

namespace outpace {
namespace {

// A rewrite names a new node after the one that it replaces. So the original nodes are numbered, and the
// number at the start of a name tells which of them a node came from.
constexpr char kNumberMark = '\1';

onnx::Source with_numbered_nodes(onnx::Source source) {
  for (size_t index = 0; index < source.graph.nodes.size(); ++index)
    source.graph.nodes[index].name = kNumberMark + std::to_string(index);
  return source;
}

std::optional<size_t> ancestor_of(const onnx::SourceNode& node) {
  if (!node.name.starts_with(kNumberMark)) return std::nullopt;
  size_t index = 0;
  std::from_chars(node.name.data() + 1, node.name.data() + node.name.size(), index);
  return index;
}

class Survivors {
 public:
  explicit Survivors(const onnx::SourceGraph& graph) : nodes_(graph.nodes), survives_(nodes_.size()) {
    for (size_t index = 0; index < nodes_.size(); ++index) {
      for (const std::string& output : nodes_[index].outputs) producers_[output] = index;
    }
  }

  bool contains(size_t index) const { return survives_[index]; }

  bool take(size_t index, const std::string& op_type) {
    if (survives_[index] || nodes_[index].op_type != op_type) return false;
    survives_[index] = true;
    return true;
  }

  // Nodes move only towards the outputs, so a new one stands for the nearest of its type that has gone.
  void take_nearest_before(size_t start, const std::string& op_type) {
    std::vector<size_t> queue = {start};
    std::set<size_t> seen;
    for (size_t next = 0; next < queue.size() && !take(queue[next], op_type); ++next) {
      for (const std::string& input : onnx::names_read_by(nodes_[queue[next]])) {
        const auto producer = producers_.find(input);
        if (producer != producers_.end() && seen.insert(producer->second).second)
          queue.push_back(producer->second);
      }
    }
  }

 private:
  const std::vector<onnx::SourceNode>& nodes_;
  std::vector<bool> survives_;
  std::map<std::string, size_t> producers_;
};

}  // namespace

std::set<std::string> nodes_removed_by_simplify(const onnx::Source& source) {
  const onnx::Source simplified = onnx::simplify_model(with_numbered_nodes(source)).source;
  Survivors survivors(source.graph);
  std::vector<std::pair<size_t, std::string>> moved;
  for (const onnx::SourceNode& node : simplified.graph.nodes) {
    const std::optional<size_t> ancestor = ancestor_of(node);
    if (ancestor && !survivors.take(*ancestor, node.op_type)) moved.emplace_back(*ancestor, node.op_type);
  }
  for (const auto& [ancestor, op_type] : moved) survivors.take_nearest_before(ancestor, op_type);

  const std::vector<onnx::SourceNode>& nodes = source.graph.nodes;
  std::set<std::string> names;
  for (const onnx::SourceNode& node : nodes) names.insert(onnx::display_name(node));
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (survivors.contains(index)) names.erase(onnx::display_name(nodes[index]));
  }
  return names;
}

}  // namespace outpace
