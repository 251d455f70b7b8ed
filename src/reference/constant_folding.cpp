#include "reference/constant_folding.h"

#include <algorithm>
#include <unordered_set>

#include "base/fingerprint.h"
#include "ir/constant_cache.h"
#include "ir/custom_call.h"
#include "reference/evaluator.h"
#include "reference/work.h"

namespace outpace {
namespace {

bool is_large(const Node& node) { return element_count(node.shape) > kSmallConstantSize; }

// Calls `finish` for `root` and what it is computed from, each after its operands, except for those that are
// `done`. The stack is explicit, because a chain of nodes can be deeper than the call stack.
template <typename Done, typename Finish>
void visit_operands_first(const Graph& graph, NodeId root, const Done& done, const Finish& finish) {
  std::vector<NodeId> pending = {root};
  while (!pending.empty()) {
    const NodeId id = pending.back();
    if (!done(id)) {
      for (const NodeId operand : operands_of(graph, graph[id])) {
        if (!done(operand)) pending.push_back(operand);
      }
      if (pending.back() != id) continue;
      finish(id);
    }
    pending.pop_back();
  }
}

}  // namespace

Fingerprint ConstantKeys::derive(const Graph& graph, const Node& node) const {
  if (node.kind == Kind::constant) return node.as<Tensor>().identity();
  if (node.kind == Kind::reshape) return keys_.at(node.inputs[0]);
  FingerprintWriter writer;
  writer.write("the result of", node.kind, node.dtype, node.shape, node.attributes);
  for (const NodeId operand : operands_of(graph, node))
    writer.write(graph[operand].dtype, graph[operand].shape, keys_.at(operand));
  return writer.finish();
}

const Fingerprint& ConstantKeys::of(const Graph& graph, NodeId id) {
  visit_operands_first(
      graph, id, [&](NodeId each) { return keys_.contains(each); },
      [&](NodeId each) { keys_.emplace(each, derive(graph, graph[each])); });
  return keys_.at(id);
}

bool ConstantFolding::is_constant(Value value) {
  const Graph& graph = value.builder->graph();
  while (constant_.size() <= value.id) {
    const Node& node = graph.nodes[constant_.size()];
    const auto known = [&](NodeId input) -> bool { return constant_[input]; };
    constant_.push_back(node.kind != Kind::input && node.kind != Kind::custom &&
                        std::all_of(node.inputs.begin(), node.inputs.end(), known));
  }
  return constant_[value.id];
}

bool ConstantFolding::is_worth_remembering(const Graph& graph, const Node& node) const {
  return cache_ != nullptr && !is_large(node) &&
         std::ranges::any_of(node.inputs, [&](NodeId input) { return is_large(graph[input]); });
}

std::optional<Tensor> ConstantFolding::fold(Value value) {
  if (value.kind() == Kind::constant) return value.node().as<Tensor>();
  if (!is_constant(value)) return std::nullopt;
  const Graph& graph = value.builder->graph();
  std::vector<NodeId> missing;
  std::unordered_set<NodeId> listed;
  const auto done = [&](NodeId id) {
    if (graph[id].kind == Kind::constant || folded_.contains(id) || listed.contains(id)) return true;
    if (!is_worth_remembering(graph, graph[id])) return false;
    std::optional<Tensor> known = cache_->recall(keys_.of(graph, id));
    if (known) folded_.emplace(id, std::move(*known));
    return known.has_value();
  };
  visit_operands_first(graph, value.id, done, [&](NodeId id) {
    missing.push_back(id);
    listed.insert(id);
  });
  require_foldable(graph, missing);
  for (const NodeId id : missing) {
    std::vector<Tensor> tensors;
    for (const NodeId operand : operands_of(graph, graph[id]))
      tensors.push_back(graph[operand].kind == Kind::constant ? graph[operand].as<Tensor>()
                                                              : folded_.at(operand));
    const Tensor& result = folded_[id] = evaluate_node(graph[id], tensors);
    if (is_worth_remembering(graph, graph[id])) cache_->remember(keys_.of(graph, id), result);
  }
  return folded_.at(value.id);
}

bool ConstantFolding::satisfies(Value constant, std::string_view question, bool (*test)(const Tensor&)) {
  const auto work_out = [&] { return test(fold(constant).value()); };
  if (cache_ == nullptr || !is_large(constant.node())) return work_out();
  const Fingerprint subject =
      fingerprint_of(keys_.of(constant.builder->graph(), constant.id), constant.dtype(), constant.shape());
  return cache_->answer(subject, question, work_out) != 0;
}

void ConstantFolding::forget_large_results() {
  std::erase_if(folded_, [](const auto& entry) { return entry.second.size() > kSmallConstantSize; });
}

}  // namespace outpace
