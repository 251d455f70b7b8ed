#include "passes/driver.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/interruption.h"
#include "passes/fold.h"
#include "passes/rebuild.h"
#include "passes/rule_index.h"
#include "passes/sensitivity.h"
#include "passes/values.h"
#include "reference/constant_folding.h"

namespace outpace::passes {
namespace {

// Every intermediate graph is valid, so rules that undo each other cost time but not the build.
constexpr int kMostSweeps = 64;
constexpr int kMostRewritesOfOneNode = 16;
// A chain that collapses link by link would otherwise copy all its names at every link.
constexpr size_t kMostInheritedOrigins = 128;
constexpr size_t kTolerableUnusedNodes = 1 << 16;

bool touches_empty_tensor(const Graph& graph, const Node& node) {
  const auto is_empty = [](const Node& each) { return std::ranges::count(each.shape, 0) > 0; };
  return is_empty(node) || std::ranges::any_of(node.inputs, [&](NodeId id) { return is_empty(graph[id]); });
}

void merge_origins(std::vector<int>& origins, const std::vector<int>& more, size_t most = SIZE_MAX) {
  if (more.empty()) return;
  std::vector<int> merged;
  merged.reserve(origins.size() + std::min(more.size(), most));
  std::ranges::set_union(origins, std::span(more).first(std::min(more.size(), most)),
                         std::back_inserter(merged));
  merged.resize(std::min(merged.size(), most));
  origins = std::move(merged);
}

}  // namespace

// Holds every node that the graph has had. A node never changes, so one whose inputs were replaced is added
// anew, and any other keeps its number and what is known about it.
//
// A sweep visits the graph in order. Rules see the new graph, so a rewrite can travel down a whole chain in
// one sweep. Use counts stay exact: a reader not yet visited counts for the value that it will read.
class Driver::Sweeper final : public Rewrite {
 public:
  Sweeper(Graph graph, const OptimizeOptions& options, Notes* notes)
      : notes_(notes),
        defers_shape_constants_(options.defers_shape_constants),
        folding_(options.constants),
        outputs_(graph.outputs) {
    const std::vector<NodeId> renamed = move_into(builder_, std::move(graph));
    for (Port& output : outputs_) output.node = renamed[output.node];
    for (NodeId id = 0; id < nodes().size(); ++id) order_.push_back(id);
    states_.resize(order_.size());
  }

  void use_rules(const std::vector<Rule>& rules) { rules_.use(rules); }

  // Whether any rule applied.
  bool sweep() {
    builder_.set_origins({});
    changed_ = std::exchange(has_stand_ins_, false);
    if (changed_) order_stand_ins();
    const std::vector<NodeId> source = std::exchange(order_, {});
    order_.reserve(source.size());
    count_readers(source);
    for (const NodeId id : source) {
      const int readers = states_[id].readers;
      if (readers == 0) continue;
      const Value copy = with_replaced_inputs(id);
      retain(copy.id, readers);
      for_each_source(id, [&](NodeId input) { release(states_[input].replacement, 1); });
      root_is_sensitive_ = states_[id].is_sensitive;
      const Value result = simplified(copy, readers);
      states_[id].replacement = result.id;
    }
    for (Port& output : outputs_) output.node = states_[output.node].replacement;
    for (const NodeId id : source) states_[id].stand_in = -1;
    folding_.forget_large_results();
    return changed_;
  }

  void replace(NodeId id, NodeId better) {
    states_.resize(nodes().size());
    states_[id].stand_in = better;
    has_stand_ins_ = true;
  }

  bool is_mostly_unused() const {
    return !has_stand_ins_ && nodes().size() > 2 * order_.size() + kTolerableUnusedNodes;
  }

  Graph graph(std::vector<Value>& values) {
    return gathered(nodes(), [&](NodeId id) {
      values.push_back({&builder_, id});
      return nodes()[id];
    });
  }

  Graph finish() {
    Graph all = builder_.release();
    return gathered(all, [&](NodeId id) { return std::move(all.nodes[id]); });
  }

  bool is_constant(Value value) override { return folding_.is_constant(value); }
  Tensor fold(Value constant) override { return folding_.fold(constant).value(); }
  bool satisfies(Value constant, std::string_view question, bool (*test)(const Tensor&)) override {
    return folding_.satisfies(constant, question, test);
  }
  bool is_left_to_run_time(Value constant) override {
    return defers_shape_constants_ && dependence_.is_likely(nodes(), constant.id);
  }
  int uses(Value value) const override {
    may_answer_otherwise_ = true;
    return value.id < states_.size() ? states_[value.id].uses : 0;
  }
  bool must_round_as_written() const override {
    may_answer_otherwise_ = true;
    return root_is_sensitive_;
  }
  std::nullopt_t decline(std::string reason) override {
    may_answer_otherwise_ = true;
    reason_ = std::move(reason);
    return std::nullopt;
  }

 private:
  struct State {
    // In the graph that a sweep starts from.
    int readers = 0;
    NodeId replacement = -1;
    NodeId stand_in = -1;
    bool is_sensitive = false;
    // In the graph that it makes.
    bool is_in_order = false;
    int uses = 0;

    RuleIndex::Set refused;
    std::vector<int> inherited_origins;
  };

  const Graph& nodes() const { return builder_.graph(); }

  // The graph as it is now, of the nodes that `take` gives.
  template <typename Take>
  Graph gathered(const Graph& all, const Take& take) const {
    Graph result{{}, all.inputs, outputs_};
    result.nodes.reserve(result.inputs.size() + order_.size());
    std::vector<NodeId> renamed(all.size(), -1);
    const auto add = [&](NodeId id) {
      if (renamed[id] >= 0) return;
      renamed[id] = result.size();
      Node& node = result.nodes.emplace_back(take(id));
      for (NodeId& input : node.inputs) input = renamed[input];
      merge_origins(node.origins, states_[id].inherited_origins);
    };
    for (const Port& input : result.inputs) add(input.node);
    for (const NodeId id : order_) {
      if (states_[id].uses > 0) add(id);
    }
    for (Port& output : result.outputs) output.node = renamed[output.node];
    return result;
  }

  // The nodes that a stand-in is made of go just before the node that it replaces.
  void order_stand_ins() {
    states_.resize(nodes().size());
    std::vector<bool> ordered(nodes().size());
    for (const NodeId id : std::exchange(order_, {})) {
      for (std::vector<NodeId> pending = {id}; !pending.empty();) {
        const NodeId next = pending.back();
        for_each_source(next, [&](NodeId input) {
          if (!ordered[input]) pending.push_back(input);
        });
        if (pending.back() != next) continue;
        pending.pop_back();
        if (!ordered[next]) order_.push_back(next);
        ordered[next] = true;
      }
    }
  }

  template <typename Visit>
  void for_each_source(NodeId id, const Visit& visit) const {
    if (states_[id].stand_in >= 0) return visit(states_[id].stand_in);
    for_each_distinct_input(nodes()[id], visit);
  }

  void count_readers(const std::vector<NodeId>& source) {
    for (const NodeId id : source) {
      State& state = states_[id];
      state.readers = state.uses = 0;
      state.is_sensitive = state.is_in_order = false;
    }
    for (const Port& output : outputs_) {
      ++states_[output.node].readers;
      states_[output.node].is_sensitive = nodes()[output.node].dtype == DType::boolean;
    }
    for (auto id = source.rbegin(); id != source.rend(); ++id) {
      if (states_[*id].readers == 0) continue;
      const State& state = states_[*id];
      for_each_source(*id, [&](NodeId input) {
        ++states_[input].readers;
        states_[input].is_sensitive |=
            state.stand_in >= 0 ? state.is_sensitive
                                : makes_sensitive(nodes(), nodes()[*id], state.is_sensitive, input);
      });
    }
  }

  Value with_replaced_inputs(NodeId id) {
    if (const NodeId stand_in = states_[id].stand_in; stand_in >= 0)
      return {&builder_, states_[stand_in].replacement};
    const auto stays = [&](NodeId input) { return states_[input].replacement == input; };
    if (std::ranges::all_of(nodes()[id].inputs, stays)) return {&builder_, id};
    Node node = nodes()[id];
    for (NodeId& input : node.inputs) input = states_[input].replacement;
    merge_origins(node.origins, states_[id].inherited_origins);
    return builder_.add(std::move(node));
  }

  void retain(NodeId id, int count) {
    if (states_.size() < nodes().size()) states_.resize(nodes().size());
    const auto known = std::ssize(order_);
    born_.clear();
    add_uses(id, count);
    if (order_.size() > known + 1) std::sort(order_.begin() + known, order_.end());
  }

  void add_uses(NodeId id, int count) {
    if (states_[id].uses == 0) {
      born_.push_back(id);
      if (!std::exchange(states_[id].is_in_order, true)) order_.push_back(id);
      for_each_distinct_input(nodes()[id], [&](NodeId input) { add_uses(input, 1); });
    }
    states_[id].uses += count;
  }

  void release(NodeId id, int count) {
    died_.clear();
    if ((states_[id].uses -= count) == 0) died_.push_back(id);
    for (size_t next = 0; next < died_.size(); ++next) {
      for_each_distinct_input(nodes()[died_[next]], [&](NodeId input) {
        if (--states_[input].uses == 0) died_.push_back(input);
      });
    }
  }

  Value simplified(Value root, int readers) {
    check_interruption();
    for (int round = 0; round < kMostRewritesOfOneNode; ++round) {
      const Proposal better = apply_first_rule(root, readers);
      if (!better) break;
      root = *better;
    }
    return root;
  }

  Proposal apply_first_rule(Value root, int readers) {
    std::optional<bool> computed;
    for (const auto& [rule, number] : rules_.offered(nodes()[root.id])) {
      if (states_[root.id].refused[number]) continue;
      if (!computed) computed = !is_constant(root) && !touches_empty_tensor(nodes(), nodes()[root.id]);
      reason_.clear();
      may_answer_otherwise_ = false;
      const Proposal better =
          *computed || rule->eligible == Eligible::everything ? rule->apply(*this, root) : root;
      if (better && *better != root) {
        substitute(root, *better, readers, rule->name);
        return better;
      }
      states_[root.id].refused[number] = !may_answer_otherwise_;
      if (notes_ != nullptr && !reason_.empty()) note_declined(rule->name, root.id);
    }
    return std::nullopt;
  }

  void note_declined(std::string_view rule, NodeId id) {
    notes_->declined.push_back({std::string(rule), {}, reason_});
    add_origins(notes_->declined.back().origins, id);
  }

  void add_origins(std::vector<int>& origins, NodeId id) const {
    merge_origins(origins, nodes()[id].origins, kMostInheritedOrigins);
    merge_origins(origins, states_[id].inherited_origins, kMostInheritedOrigins);
  }

  // Moves the root's readers to its replacement.
  void substitute(Value root, Value better, int readers, std::string_view rule) {
    ensure(better.dtype() == root.dtype() && better.node().shape == root.node().shape,
           "a rewrite keeps its root's type and shape");
    changed_ = true;
    retain(better.id, readers);
    release(root.id, readers);
    std::vector<int> replaced = pass_on_origins(root);
    if (notes_ != nullptr) notes_->applied.push_back({std::string(rule), std::move(replaced), {}});
  }

  // A view inherits from views only, or one that sinks through a network would collect all its names.
  std::vector<int> pass_on_origins(Value root) {
    std::vector<int> all, of_views;
    add_origins(all, root.id);
    for (const NodeId id : died_) {
      if (id != root.id && is_constant({root.builder, id})) continue;
      if (id != root.id) add_origins(all, id);
      if (is_view(nodes()[id].kind)) add_origins(of_views, id);
    }
    for (const NodeId id : born_) {
      merge_origins(states_[id].inherited_origins,
                    is_view(nodes()[id].kind) && !of_views.empty() ? of_views : all, kMostInheritedOrigins);
    }
    return all;
  }

  Notes* notes_;
  bool defers_shape_constants_;
  Builder builder_;
  ConstantFolding folding_;
  ShapeDependence dependence_;
  RuleIndex rules_;
  std::vector<Port> outputs_;
  std::vector<NodeId> order_;  // the graph as it is now, and what the last sweep left unused
  std::vector<State> states_;
  std::vector<NodeId> born_, died_;  // in the last retain and the last release
  std::string reason_;
  bool root_is_sensitive_ = false;
  bool changed_ = false, has_stand_ins_ = false;
  mutable bool may_answer_otherwise_ = false;  // the current rule asked about more than the root's inputs
};

Driver::Driver(Graph graph, const OptimizeOptions& options, Notes* notes)
    : options_(options),
      notes_(notes),
      sweeper_(std::make_unique<Sweeper>(std::move(graph), options, notes)) {}

Driver::~Driver() = default;

bool Driver::rewrite_until_stable(const std::vector<Rule>& rules) {
  sweeper_->use_rules(rules);
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    if (sweeper_->is_mostly_unused()) {
      sweeper_ = std::make_unique<Sweeper>(finish(), options_, notes_);
      sweeper_->use_rules(rules);
    }
    if (notes_ != nullptr) notes_->declined.clear();
    if (!sweeper_->sweep()) return sweep > 0;
  }
  return true;
}

Graph Driver::graph(std::vector<Value>& values) const { return sweeper_->graph(values); }

Graph Driver::finish() { return std::exchange(sweeper_, nullptr)->finish(); }

void Driver::replace(Value value, Value better) { sweeper_->replace(value.id, better.id); }

}  // namespace outpace::passes
