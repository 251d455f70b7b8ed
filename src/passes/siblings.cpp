#include "passes/siblings.h"

#include <algorithm>
#include <limits>

#include "passes/activation_steps.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

// So few filters leave most of a tile idle, which costs more than an activation left to the readers.
constexpr int64_t kFewFilters = 64;
constexpr int64_t kAlignedChannels = 8;
constexpr double kNoBound = -std::numeric_limits<double>::infinity();

struct Sibling {
  NodeId product;
  int64_t channels;
  std::optional<NodeId> bias;  // compact
  Activation activation;
};
using Siblings = std::vector<Sibling>;

int channel_axis(const Node& product) { return product.kind == Kind::conv ? 1 : product.rank() - 1; }
int weight_channel_axis(const Node& product) { return product.kind == Kind::conv ? 0 : product.rank() - 1; }

// The bound, if the whole activation is max(x, bound) or nothing at all.
std::optional<double> lower_bound_of(const Sibling& sibling) {
  const std::vector<ActivationStep>& steps = sibling.activation.steps;
  if (steps.empty()) return kNoBound;
  if (steps.size() > 1 || steps[0].op != Op::max) return std::nullopt;
  const ActivationStep::Operand bound = steps[0].operands[1];
  return bound.source == ActivationStep::Operand::kNumber ? std::optional(bound.number) : std::nullopt;
}

bool activations_merge(const Sibling& left, const Sibling& right) {
  return left.activation.steps == right.activation.steps || (lower_bound_of(left) && lower_bound_of(right));
}

// How many first steps of their activations all the siblings share.
size_t shared_steps(const Siblings& siblings) {
  const std::vector<ActivationStep>& steps = siblings[0].activation.steps;
  for (auto count = std::ssize(steps); count > 0; --count) {
    const auto shares = [&](const Sibling& sibling) {
      const Activation& other = sibling.activation;
      return other.steps.size() >= count && other.exits[count] >= 0 &&
             std::equal(steps.begin(), steps.begin() + count, other.steps.begin());
    };
    if (std::ranges::all_of(siblings, shares)) return count;
  }
  return 0;
}

template <typename Item, typename Alike>
std::vector<std::vector<Item>> grouped(const std::vector<Item>& items, const Alike& alike) {
  std::vector<std::vector<Item>> groups;
  for (const Item& item : items) {
    auto group = std::ranges::find_if(groups, [&](const auto& members) { return alike(members[0], item); });
    if (group == groups.end()) group = groups.emplace(groups.end());
    group->push_back(item);
  }
  return groups;
}

class SiblingMerger {
 public:
  SiblingMerger(Driver& driver, std::vector<RewriteNote>& notes)
      : driver_(driver),
        graph_(driver.graph(values_)),
        notes_(notes),
        readers_(readers_of(graph_)),
        constant_(constant_nodes(graph_)) {}

  bool run() {
    bool merged = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const Siblings& siblings : groups_reading(id)) {
        if (siblings.size() < 2) continue;
        merge(siblings);
        merged = true;
      }
    }
    return merged;
  }

 private:
  bool applies_weights(NodeId id) const {
    if (id == graph_.size() || constant_[id]) return false;
    const Node& node = graph_[id];
    const bool dense = node.kind == Kind::matmul || (node.kind == Kind::conv && node.as<Conv>().groups == 1);
    return dense && is_float(graph_[node.inputs[1]].dtype) && constant_[node.inputs[1]];
  }

  bool same_geometry(const Sibling& first, const Sibling& second) const {
    const Node &left = graph_[first.product], &right = graph_[second.product];
    if (left.kind != right.kind) return false;
    if (left.kind == Kind::matmul) return true;
    const Shape &left_taps = graph_[left.inputs[1]].shape, &right_taps = graph_[right.inputs[1]].shape;
    return left.as<Conv>() == right.as<Conv>() &&
           std::equal(left_taps.begin() + 1, left_taps.end(), right_taps.begin() + 1);
  }

  std::optional<NodeId> bias_added_to(NodeId product) const {
    if (readers_[product].size() != 1 || readers_[product][0] == graph_.size()) return std::nullopt;
    const Node& sum = graph_[readers_[product][0]];
    if (sum.kind != Kind::map || sum.as<Op>() != Op::add || !constant_[sum.inputs[1]]) return std::nullopt;
    NodeId bias = sum.inputs[1];
    if (graph_[bias].kind == Kind::broadcast) bias = graph_[bias].inputs[0];
    if (!varies_only_along(graph_[bias].shape, channel_axis(graph_[product]))) return std::nullopt;
    return bias;
  }

  Sibling describe(NodeId product) const {
    const std::optional<NodeId> bias = bias_added_to(product);
    return {product, graph_[product].shape[channel_axis(graph_[product])], bias,
            activation_after(graph_, readers_, bias ? readers_[product][0] : product)};
  }

  std::vector<Siblings> groups_reading(NodeId source) const {
    if (constant_[source] || readers_[source].size() < 2) return {};
    Siblings all;
    for (const NodeId reader : readers_[source]) {
      if (applies_weights(reader)) all.push_back(describe(reader));
    }
    std::vector<Siblings> groups;
    for (const Siblings& alike :
         grouped(all, [&](auto&left, auto&right) { return same_geometry(left, right); })) {
      int64_t channels = 0;
      for (const Sibling& sibling : alike) channels += sibling.channels;
      if (graph_[alike[0].product].kind == Kind::matmul || channels <= kFewFilters) {
        groups.push_back(alike);
      } else {
        for (const Siblings& group : grouped(alike, activations_merge)) groups.push_back(group);
      }
    }
    return groups;
  }

  std::vector<int> origins_of(const Siblings& siblings) const {
    std::set<int> origins;
    for (const Sibling& sibling : siblings) {
      origins.insert(graph_[sibling.product].origins.begin(), graph_[sibling.product].origins.end());
      for (const NodeId exit : sibling.activation.exits) {
        if (exit >= 0) origins.insert(graph_[exit].origins.begin(), graph_[exit].origins.end());
      }
    }
    return {origins.begin(), origins.end()};
  }

  // Joins one compact operand for each sibling into one for the merged product.
  Value per_channel(const Siblings& siblings, std::vector<Value> parts) const {
    const Node& product = graph_[siblings[0].product];
    Shape shape(product.rank(), 1);
    for (size_t index = 0; index < parts.size(); ++index) {
      shape[channel_axis(product)] = siblings[index].channels;
      parts[index] = broadcast(parts[index], shape);
    }
    return concat(parts, channel_axis(product));
  }

  Value merged_product(const Siblings& siblings, const std::vector<int>& origins) {
    const Node& first = graph_[siblings[0].product];
    const Value x = values_[first.inputs[0]];
    x.builder->set_origins({});
    std::vector<Value> weights, biases;
    for (const Sibling& sibling : siblings) {
      weights.push_back(values_[graph_[sibling.product].inputs[1]]);
      biases.push_back(sibling.bias ? values_[*sibling.bias] : x.builder->scalar(x.dtype(), 0));
    }
    const Value joined = concat(weights, weight_channel_axis(first));
    const bool biased =
        std::ranges::any_of(siblings, [](const Sibling& each) { return each.bias.has_value(); });
    const std::optional<Value> bias = biased ? std::optional(per_channel(siblings, biases)) : std::nullopt;
    x.builder->set_origins(origins);
    const Value product = first.kind == Kind::conv ? conv(x, joined, first.as<Conv>()) : matmul(x, joined);
    return bias ? product + *bias : product;
  }

  Value bounded(const Siblings& siblings, Value merged) const {
    std::vector<Value> bounds;
    for (const Sibling& sibling : siblings) {
      bounds.push_back(merged.builder->scalar(merged.dtype(), lower_bound_of(sibling).value_or(kNoBound)));
    }
    return map(Op::max, {merged, per_channel(siblings, bounds)});
  }

  void merge(Siblings siblings) {
    std::stable_partition(siblings.begin(), siblings.end(),
                          [](const Sibling& each) { return each.channels % kAlignedChannels == 0; });
    const std::vector<int> origins = origins_of(siblings);
    const size_t shared = shared_steps(siblings);
    const auto is_bounded = [](const Sibling& each) {
      return lower_bound_of(each).value_or(kNoBound) != kNoBound;
    };
    const bool by_bounds = shared == 0 && std::ranges::any_of(siblings, is_bounded);
    Value merged = merged_product(siblings, origins);
    merged = by_bounds ? bounded(siblings, merged) : apply_steps(siblings[0].activation, shared, merged);
    const int axis = channel_axis(graph_[siblings[0].product]);
    int64_t start = 0;
    for (const Sibling& sibling : siblings) {
      const NodeId last = sibling.activation.exits[by_bounds && is_bounded(sibling) ? 1 : shared];
      merged.builder->set_origins(origins_of({sibling}));
      driver_.replace(values_[last], slice_axis(merged, axis, start, sibling.channels));
      start += sibling.channels;
    }
    notes_.push_back({std::string(kMergeSiblings), origins, {}});
  }

  Driver& driver_;
  std::vector<Value> values_;
  const Graph graph_;
  std::vector<RewriteNote>& notes_;
  const Readers readers_;
  const std::vector<bool> constant_;
};

}  // namespace

bool merge_siblings(Driver& driver, std::vector<RewriteNote>& notes) {
  return SiblingMerger(driver, notes).run();
}

}  // namespace outpace::passes
