#include "region/fusion.h"

#include <algorithm>
#include <map>
#include <set>

#include "region/depth_order.h"
#include "region/partners.h"
#include "region/region.h"

namespace outpace {
namespace {

constexpr int kStepsOfWidening = 3;
constexpr int64_t kSmallStep = 16384;  // elements
constexpr int kMostMembers = 128, kMostMembersOfSiblings = 8;
// As kDeepestChain does, these bound the size of index expressions.
constexpr int kMostChainedReshapes = 8, kMostDivisions = 64;

// The work in computing one element of a node from stored tensors. Constants are not counted.
struct Cost {
  int64_t loads = 0, operations = 0;
  int depth = 0, reshapes = 0;                      // along the longest path
  int64_t shared_loads = 0, shared_operations = 0;  // those of them that many elements have in common

  bool is_cheap() const { return loads <= 2 && operations <= 4; }
  bool is_excessive() const {
    return loads - shared_loads > 4 || shared_loads > 96 || operations - shared_operations > 48 ||
           shared_operations > 256;
  }
};

// How the rest of the graph reads a node, looking through views.
struct Demand {
  double reads = 0;     // of each element, on average
  bool stored = false;  // by an anchor, as an output or by an equality, which need it in memory
};

int64_t operation_cost(Op op) {
  const bool transcendental = (op >= Op::sqrt && op <= Op::gelu_tanh) || op == Op::pow;
  return transcendental ? 5 : 1;
}

int division_count(const Point& point) {
  int count = 0;
  for (const Index& coordinate : point.coordinates) count += coordinate.division_count();
  return count;
}

// One that does more than split and merge axes, as from 32x3 to 3x32, leaves divisions that never cancel.
int reshape_cost(const Graph& graph, const Node& node) {
  if (node.kind != Kind::reshape) return 0;
  for (const int64_t from : row_major_strides(graph[node.inputs[0]].shape)) {
    const auto is_uneven = [&](int64_t to) { return from % to != 0 && to % from != 0; };
    if (std::ranges::any_of(row_major_strides(node.shape), is_uneven)) return 2;
  }
  return 1;
}

class Grouper {
 public:
  Grouper(const Graph& graph, const FusionOptions& options)
      : graph_(graph),
        options_(options),
        demand_(graph.size()),
        cost_(graph.size()),
        ready_(graph.size(), -1),
        members_(graph.size()),
        is_sampled_(graph.size()) {
    fusion_.consumers = consumers_of(graph);
    fusion_.head.assign(graph.size(), Fusion::kNone);
    fusion_.point.resize(graph.size());
    fusion_.assembled.resize(graph.size());
  }

  Fusion run() && {
    fusion_.order = order_by_depth(graph_, fusion_.consumers);
    fusion_.position.resize(graph_.size());
    for (int position = 0; position < graph_.size(); ++position)
      fusion_.position[fusion_.order[position]] = position;
    measure_demand();
    for (const NodeId id : fusion_.order) {
      if (!is_empty(graph_[id])) visit(id);
    }
    std::for_each(fusion_.order.rbegin(), fusion_.order.rend(), [&](NodeId id) {
      if (is_better_recomputed(id)) fusion_.head[id] = Fusion::kNone;
    });
    return std::move(fusion_);
  }

 private:
  bool is_kept_apart(const Node& node) const {
    return (!options_.short_reductions && is_short_reduction(graph_, node)) ||
           (!options_.transposes && is_transpose(graph_, node));
  }

  void measure_demand() {
    for (const Port& output : graph_.outputs) demand_[output.node] = {demand_[output.node].reads + 1, true};
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Node& node = graph_[id];
      const bool view = is_strided_view(node.kind) || node.kind == Kind::window;
      // Two computations of one float may differ in the last digit, and then x == max(x) holds nowhere.
      const bool compares =
          node.kind == Kind::map && node.as<Op>() == Op::equal && is_float(graph_[node.inputs[0]].dtype);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const NodeId input = node.inputs[i];
        if (is_empty(graph_[input]) || (node.kind == Kind::map && i > 0 && input == node.inputs[0])) continue;
        const double growth = static_cast<double>(element_count(node.shape)) /
                              static_cast<double>(element_count(graph_[input].shape));
        // A concatenation is better assembled than padded into a copy.
        const bool passes_on = view || (node.kind == Kind::pad && graph_[input].kind == Kind::concat);
        demand_[input].reads +=
            passes_on ? demand_[id].reads * growth : (node.kind == Kind::gather ? growth : 1);
        demand_[input].stored |= (i == 0 && samples_image(graph_, node)) || is_anchor(graph_, node) ||
                                 is_routine(node) || compares ||
                                 (is_strided_view(node.kind) && demand_[id].stored);
        if (is_kept_apart(node)) demand_[input] = {demand_[input].reads + 2, true};  // too much to recompute
      }
    }
  }

  void visit(NodeId id) {
    const Node& node = graph_[id];
    for (const NodeId input : node.inputs) ready_[id] = std::max(ready_[id], ready_[input]);
    if (samples_image(graph_, node)) ready_[id] = std::max(ready_[id], fusion_.position[node.inputs[0]]);
    if (is_routine(node)) return mark_stored(id);
    if (node.kind == Kind::reduce && must_head(graph_, node)) return place_reduction(id);
    if (must_head(graph_, node) || is_kept_apart(node)) return start_group(id);
    if (join(id)) return;
    if (grows_in_place(id)) {
      fusion_.assembled[id] = true;
      return mark_stored(id);
    }
    if (node.kind == Kind::prefix) return;  // a comparison of indices, which is never worth storing
    is_sampled_[id] = samples_image(graph_, node) ||
                      (node.kind == Kind::map && std::ranges::any_of(node.inputs, [&](NodeId input) {
                         return is_sampled_[input] && fusion_.head[input] == Fusion::kNone;
                       }));
    cost_[id] = cost_of(id);
    if (cost_[id].depth > kDeepestChain || cost_[id].reshapes > kMostChainedReshapes) return start_group(id);
    if (node.inputs.empty() || is_strided_view(node.kind) || node.kind == Kind::window) return;
    const Demand& demand = demand_[id];
    const bool repeated = demand.reads > 1.001;
    if (node.kind == Kind::concat && (repeated || demand.stored || cost_[id].is_excessive()) && assemble(id))
      return;
    const auto is_concat = [&](NodeId consumer) { return graph_[consumer].kind == Kind::concat; };
    if (is_sampled_[id] && std::ranges::any_of(fusion_.consumers[id], is_concat)) return start_group(id);
    if (cost_[id].is_excessive() || (repeated && (demand.stored || !cost_[id].is_cheap()))) place_map(id);
  }

  // Small steps of one shape that wait for the same step take less time than a launch, so they become one.
  void place_map(NodeId id) {
    const Node& node = graph_[id];
    if ((node.kind != Kind::map && node.kind != Kind::reduce) || ready_[id] < 0 ||
        element_count(node.shape) > kSmallStep)
      return start_group(id);
    NodeId& head = small_heads_.try_emplace({ready_[id], node.shape}, id).first->second;
    if (head < id && members_[head] < kMostMembersOfSiblings) return join_beside(id, head);
    start_group(head = id);
  }

  void join_beside(NodeId id, NodeId head) {
    fusion_.head[id] = head;
    fusion_.point[id] = fusion_.point[head];
    ready_[id] = fusion_.position[head];
    cost_[id] = {1, 0};
    ++members_[head];
  }

  Cost cost_of(NodeId id) const {
    const Node& node = graph_[id];
    // A live size is read once for many elements.
    if (node.kind == Kind::slice && node.dtype == DType::i32 && element_count(node.shape) == 1 &&
        graph_[node.inputs[0]].kind == Kind::input)
      return {};
    Cost cost{node.kind == Kind::input ? 1 : 0, node.kind == Kind::map ? operation_cost(node.as<Op>()) : 0};
    for (const NodeId input : node.inputs) {
      cost.loads += cost_[input].loads;
      cost.operations += cost_[input].operations;
      // Sampling works out each place and its weight once for all channels.
      const bool is_shared = graph_[input].kind == Kind::broadcast && is_sampled_[id];
      cost.shared_loads += is_shared ? cost_[input].loads : cost_[input].shared_loads;
      cost.shared_operations += is_shared ? cost_[input].operations : cost_[input].shared_operations;
      cost.depth = std::max(cost.depth, cost_[input].depth + 1);
      cost.reshapes = std::max(cost.reshapes, cost_[input].reshapes + reshape_cost(graph_, node));
    }
    if (node.kind == Kind::reduce) {
      const int64_t length = element_count(graph_[node.inputs[0]].shape) / element_count(node.shape);
      cost = {cost.loads * length, (cost.operations + 1) * length - 1, cost.depth,
              cost.reshapes,       cost.shared_loads * length,         cost.shared_operations * length};
    }
    return cost;
  }

  void mark_stored(NodeId id) {
    ready_[id] = fusion_.position[id];
    cost_[id] = {1, 0};
  }

  void start_group(NodeId id) {
    const Node& node = graph_[id];
    fusion_.head[id] = id;
    fusion_.point[id].coordinates = loop_variables(node.shape);
    mark_stored(id);
  }

  // The tensors of which a node is a map, or a map of maps, and the node itself.
  void add_mapped(NodeId id, int depth, std::vector<NodeId>& found) const {
    const Node& node = graph_[id];
    if (node.kind == Kind::broadcast || node.kind == Kind::constant) return;
    found.push_back(id);
    if (node.kind != Kind::map || depth == 0) return;
    for (const NodeId input : node.inputs) add_mapped(input, depth - 1, found);
  }

  // Reductions of one tensor over the same axes, such as its least and its greatest element, share a pass.
  void place_reduction(NodeId id) {
    const Node& node = graph_[id];
    std::vector<NodeId> sources;
    add_mapped(node.inputs[0], 2, sources);
    for (const NodeId source : sources) {
      const auto found = reductions_.find({source, node.as<Reduce>().axes});
      if (found == reductions_.end()) continue;
      const NodeId head = found->second;
      if (head < id && ready_[id] < fusion_.position[head] && members_[head] < kMostMembersOfSiblings)
        return join_beside(id, head);
    }
    start_group(id);
    for (const NodeId source : sources) reductions_[{source, node.as<Reduce>().axes}] = id;
  }

  // A node joins the last group that it depends on, if it needs one element of that group at a time.
  bool join(NodeId id) {
    const Node& node = graph_[id];
    if (ready_[id] < 0 || (node.kind != Kind::map && !is_invertible_view(node.kind))) return false;
    const NodeId head = fusion_.order[ready_[id]];
    if (members_[head] >= kMostMembers) return false;
    // A floor begins the places and weights of a sampling, whose dozens of stores would hold up an anchor's
    // few threads.
    if (node.kind == Kind::map && (!options_.epilogues || node.as<Op>() == Op::floor) &&
        is_anchor(graph_, graph_[head]))
      return false;
    const Point* point = nullptr;
    bool is_aligned = true;
    for (const NodeId input : node.inputs) {
      if (ready_[input] < ready_[id]) continue;
      if (point == nullptr && fusion_.head[input] == head) point = &fusion_.point[input];
      is_aligned = is_aligned && fusion_.head[input] == head && *point == fusion_.point[input];
    }
    if (point != nullptr && !is_aligned && !joins_by_partners(id, head, *point)) return false;
    if (point == nullptr || (node.kind == Kind::reshape && division_count(*point) > kMostDivisions))
      return false;
    // A view is not stored, so its readers go on through it.
    const int reshapes = node.kind == Kind::map ? 0 : cost_of(id).reshapes;
    if (reshapes > kMostChainedReshapes) return false;
    fusion_.head[id] = head;
    fusion_.point[id] = node.kind == Kind::map ? *point : point_in_view(graph_, node, *point);
    cost_[id] = {.loads = 1, .reshapes = reshapes};
    ++members_[head];
    return true;
  }

  bool joins_by_partners(NodeId id, NodeId head, const Point& point) {
    if (!options_.partners || !is_anchor(graph_, graph_[head])) return false;
    const auto follows_head = [&](NodeId other) { return ready_[other] == ready_[id]; };
    const auto known = fusion_.pair_distances.find(head);
    const std::optional<PartnerUse> use =
        partner_use(graph_, fusion_, head, known != fusion_.pair_distances.end() ? known->second : 0,
                    graph_[id], point, follows_head);
    const auto serves_others = [&](NodeId passed) {
      return demand_[passed].stored || fusion_.consumers[passed].size() > 1;
    };
    if (!use || use->distance == 0 || std::ranges::any_of(use->passed, serves_others)) return false;
    fusion_.pair_distances[head] = use->distance;
    reads_partner_.insert(id);
    for (const NodeId passed : use->passed) {
      for (const NodeId input : graph_[passed].inputs) {
        if (fusion_.head[input] == head) std::erase(fusion_.consumers[input], passed);
      }
    }
    return true;
  }

  // An output that extends an input, as a cache does, can take that input's place.
  bool grows_in_place(NodeId id) const {
    const Node& node = graph_[id];
    if (node.kind != Kind::append) return false;
    const NodeId first = node.inputs[0];
    const auto is_output = [&](NodeId each) {
      return std::ranges::count(graph_.outputs, each, &Port::node) > 0;
    };
    return graph_[first].kind == Kind::input && fusion_.consumers[first].size() == 1 &&
           node.inputs[1] != first && !is_empty(graph_[node.inputs[1]]) && !is_output(first) && is_output(id);
  }

  bool is_inner_concat(NodeId id) const {
    return graph_[id].kind == Kind::concat && fusion_.head[id] == Fusion::kNone &&
           fusion_.consumers[id].size() == 1;
  }

  bool has_grouped_part(NodeId id) const {
    const auto& parts = graph_[id].inputs;
    return std::any_of(parts.begin(), parts.end(), [&](NodeId part) {
      return fusion_.head[part] != Fusion::kNone || (is_inner_concat(part) && has_grouped_part(part));
    });
  }

  // With no part in a group, one step that selects among the parts beats a step for each.
  bool assemble(NodeId id) {
    if (!options_.assemble_concats || is_empty(graph_[id]) || !has_grouped_part(id)) return false;
    for (const NodeId part : graph_[id].inputs) {
      if (is_inner_concat(part)) assemble(part);
    }
    fusion_.assembled[id] = true;
    mark_stored(id);
    return true;
  }

  bool is_read_outside(NodeId id, NodeId except) const {
    const auto& consumers = fusion_.consumers[id];
    return std::any_of(consumers.begin(), consumers.end(), [&](NodeId consumer) {
      return consumer != except && fusion_.head[consumer] != fusion_.head[id];
    });
  }

  bool is_read_within_group(NodeId id) const {
    return std::ranges::any_of(fusion_.consumers[id], [&](NodeId consumer) {
      return fusion_.head[consumer] == fusion_.head[id] || fusion_.assembled[consumer];
    });
  }

  // Halves as floats, or bytes as floats that may be shifted and scaled.
  bool is_widened(NodeId id, int steps = kStepsOfWidening) const {
    const Node& node = graph_[id];
    if (node.kind != Kind::map || steps == 0) return false;
    const Op op = node.as<Op>();
    const DType from = graph_[node.inputs[0]].dtype;
    if (op == Op::cast && is_half(from)) return steps == kStepsOfWidening && node.dtype == DType::f32;
    if (op == Op::cast || op == Op::from_float8) return is_byte(from);
    return op >= Op::add && op <= Op::mul && cost_[node.inputs[1]].loads == 0 &&
           is_widened(node.inputs[0], steps - 1);
  }

  // A simple map of values that are stored anyway, such as the square that a variance sums, or that are
  // smaller.
  bool is_better_recomputed(NodeId id) const {
    const Node& node = graph_[id];
    const NodeId head = fusion_.head[id];
    if (head == Fusion::kNone || head == id || node.kind != Kind::map || reads_partner_.contains(id))
      return false;
    if (is_widened(id) && !demand_[id].stored && !is_read_within_group(id)) return true;
    if (demand_[id].stored || demand_[id].reads > 1.001 || operation_cost(node.as<Op>()) > 1) return false;
    return !is_read_within_group(id) &&
           std::all_of(node.inputs.begin(), node.inputs.end(), [&](NodeId input) {
             return fusion_.head[input] == head ? is_read_outside(input, id) : cost_[input].loads == 0;
           });
  }

  const Graph& graph_;
  FusionOptions options_;
  Fusion fusion_;
  std::vector<Demand> demand_;
  std::vector<Cost> cost_;
  std::vector<int> ready_;  // the position of the last group or assembled concat that a node needs
  std::vector<int> members_;
  std::vector<bool> is_sampled_;  // an image's samples, and maps of them that are not stored yet
  std::set<NodeId> reads_partner_;
  std::map<std::pair<int, Shape>, NodeId> small_heads_;   // by the position that they wait for
  std::map<std::pair<NodeId, Axes>, NodeId> reductions_;  // the last head that reduces each tensor
};

}  // namespace

Fusion fuse(const Graph& graph, const FusionOptions& options) { return Grouper(graph, options).run(); }

}  // namespace outpace
