#include "passes/driver.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "passes/rebuild.h"
#include "passes/values.h"
#include "reference/evaluator.h"

namespace outpace::passes {
namespace {

// Every intermediate graph is valid, so rules that undo each other cost time but not the build.
constexpr int kMostSweeps = 64;
constexpr int kMostRewritesOfOneNode = 16;

bool is_step_function(const Graph& graph, const Node& node) {
  if (node.kind != Kind::map) return false;
  switch (node.as<Op>()) {
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::rem:
    case Op::equal: return true;
    case Op::cast: return !is_float(node.dtype);
    case Op::less:
    case Op::less_equal:  // against zero, these spell activations that are continuous there
      return number_of(graph, node.inputs[0]) != 0.0 && number_of(graph, node.inputs[1]) != 0.0;
    default: return false;
  }
}

std::vector<bool> feeding_step_functions(const Graph& graph, const std::vector<int>& uses) {
  std::vector<bool> feeds(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    const bool passes_on =
        feeds[id] && (node.kind == Kind::map || node.kind == Kind::gather || is_view(node.kind));
    if (uses[id] == 0 || !(passes_on || is_step_function(graph, node))) continue;
    for (const NodeId input : node.inputs) feeds[input] = true;
  }
  return feeds;
}

bool touches_empty_tensor(const Graph& graph, const Node& node) {
  const auto is_empty = [&](NodeId id) { return element_count(graph[id].shape) == 0; };
  return element_count(node.shape) == 0 || std::ranges::any_of(node.inputs, is_empty);
}

void merge_into(std::vector<int>& origins, const std::vector<int>& more) {
  std::vector<int> merged;
  std::ranges::set_union(origins, more, std::back_inserter(merged));
  origins = std::move(merged);
}

// One pass over a graph, in order. Rules see the new graph, so a rewrite can travel down a whole chain
// in one pass. Use counts stay exact: a reader not yet copied counts for the value that it will read.
class Sweep final : public Rewrite {
 public:
  Sweep(const Graph& source, const std::vector<Rule>& rules, Notes& notes)
      : source_(source), rules_(rules), notes_(notes), rebuild_(source) {}

  // The result keeps the nodes that rules left unused. The next pass skips them.
  std::optional<Graph> run() {
    const std::vector<int> source_uses = use_counts(source_);
    const std::vector<bool> feeds_step = feeding_step_functions(source_, source_uses);
    for (NodeId id = 0; id < source_.size(); ++id) {
      if (source_uses[id] == 0) continue;
      const Value copy = rebuild_.at(id);
      retain(copy.id, source_uses[id]);
      for (const NodeId input : distinct_inputs(source_[id])) release(rebuild_.at(input).id, 1);
      feeds_step_ = feeds_step[id];
      rebuild_.replace(id, simplified(copy, source_uses[id]));
    }
    if (!changed_) return std::nullopt;
    rebuild_.add_outputs();
    Graph result = graph();
    for (NodeId id = 0; id < states_.size(); ++id) result.nodes[id].origins = origins_of(id);
    return result;
  }

  bool is_constant(Value value) override { return folder_.is_constant(value); }
  Tensor fold(Value constant) override { return folder_.fold(constant).value(); }
  int uses(Value value) const override { return value.id < states_.size() ? states_[value.id].uses : 0; }
  bool must_round_as_written() const override { return feeds_step_; }
  std::nullopt_t decline(std::string reason) override {
    reason_ = std::move(reason);
    return std::nullopt;
  }

 private:
  struct State {
    int uses = 0;
    std::vector<int> inherited_origins;
  };

  const Graph& graph() { return rebuild_.builder().graph(); }

  std::vector<int> origins_of(NodeId id) {
    std::vector<int> origins = graph()[id].origins;
    merge_into(origins, states_[id].inherited_origins);
    return origins;
  }

  void retain(NodeId id, int count) {
    states_.resize(graph().size());
    if (states_[id].uses == 0) {
      born_.push_back(id);
      for (const NodeId input : distinct_inputs(graph()[id])) retain(input, 1);
    }
    states_[id].uses += count;
  }

  void release(NodeId id, int count) {
    std::vector<std::pair<NodeId, int>> pending{{id, count}};
    while (!pending.empty()) {
      const auto [node, lost] = pending.back();
      pending.pop_back();
      if ((states_[node].uses -= lost) > 0) continue;
      died_.push_back(node);
      for (const NodeId input : distinct_inputs(graph()[node])) pending.emplace_back(input, 1);
    }
  }

  Value simplified(Value root, int readers) {
    rebuild_.builder().set_origins({});
    for (int round = 0; round < kMostRewritesOfOneNode; ++round) {
      const Proposal better = apply_first_rule(root, readers);
      if (!better) break;
      root = *better;
    }
    return root;
  }

  Proposal apply_first_rule(Value root, int readers) {
    if (root.kind() == Kind::input || root.kind() == Kind::constant) return std::nullopt;
    const bool computed = !is_constant(root) && !touches_empty_tensor(graph(), root.node());
    for (const Rule& rule : rules_) {
      if (!computed && rule.scope == Scope::computed) continue;
      reason_.clear();
      const Proposal better = rule.apply(*this, root);
      if (better && *better != root) {
        notes_.applied.push_back({std::string(rule.name), substitute(root, *better, readers), {}});
        return better;
      }
      if (!reason_.empty()) notes_.declined.push_back({std::string(rule.name), origins_of(root.id), reason_});
    }
    return std::nullopt;
  }

  // Moves the root's readers to its replacement, and returns the origins of what that replaced.
  std::vector<int> substitute(Value root, Value better, int readers) {
    ensure(better.dtype() == root.dtype() && better.node().shape == root.node().shape,
           "a rewrite keeps its root's type and shape");
    changed_ = true;
    born_.clear();
    died_.clear();
    retain(better.id, readers);
    release(root.id, readers);
    return pass_on_origins(root);
  }

  // A view inherits from views only, or one that sinks through a network would collect all its names.
  std::vector<int> pass_on_origins(Value root) {
    std::vector<int> all = origins_of(root.id), of_views;
    for (const NodeId id : died_) {
      if (id != root.id && is_constant({root.builder, id})) continue;
      merge_into(all, origins_of(id));
      if (is_view(graph()[id].kind)) merge_into(of_views, origins_of(id));
    }
    for (const NodeId id : born_) {
      merge_into(states_[id].inherited_origins,
                 is_view(graph()[id].kind) && !of_views.empty() ? of_views : all);
    }
    return all;
  }

  const Graph& source_;
  const std::vector<Rule>& rules_;
  Notes& notes_;
  Rebuild rebuild_;
  ConstantFolder folder_;
  std::vector<State> states_;
  std::vector<NodeId> born_, died_;  // during the current substitution
  std::string reason_;
  bool feeds_step_ = false;
  bool changed_ = false;
};

}  // namespace

Graph rewrite_until_stable(Graph graph, const std::vector<Rule>& rules, Notes& notes) {
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    notes.declined.clear();
    std::optional<Graph> changed = Sweep(graph, rules, notes).run();
    if (!changed) break;
    graph = std::move(*changed);
  }
  return without_unused_nodes(graph);
}

}  // namespace outpace::passes
