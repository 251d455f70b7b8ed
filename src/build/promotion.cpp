#include "build/promotion.h"

#include <algorithm>

#include "base/error.h"
#include "base/ranges.h"

namespace outpace {
namespace {

using onnx::SourceNode;

constexpr double kLargestHalf = 65504;
// This leaves room for inputs other than the samples.
constexpr double kLarge = kLargestHalf / 4;
// Masks and squares, which the planner mostly keeps in float32 by itself.
constexpr double kHuge = 1e8;
// The share of the tolerance to aim for, since tuned kernels and other inputs round differently.
constexpr double kAim = 0.75;
constexpr int kMostTrials = 24;  // of one search
// TF32 misses the limit only in a model that magnifies rounding, as a vocoder does with its pitch, and by how
// much differs several times from input to input. So the search leaves more room, and drops only long runs.
constexpr double kAimOfTf32 = 0.25;
constexpr int kMostTrialsOfTf32 = 6;

// Nodes that are promoted or dropped together.
using Group = Promotions;

void promote(const SourceNode& node, const Promotion& promotion, Group& group) {
  for (const std::string& name : names_within(node)) group[name] = promotion;
}

Promotions merged(Promotions all, const std::vector<Group>& groups) {
  for (const Group& group : groups) {
    for (const auto& [name, promotion] : group) all[name] = promotion;
  }
  return all;
}

template <typename Key>
std::vector<Group> groups_of(const std::map<Key, Group>& by_key) {
  return transformed(by_key, [](const auto& entry) { return entry.second; });
}

// The nodes that read or write large tensors. Layers repeat, so like operators share a group: if one of them
// overflows on the samples, those that come near are promoted too.
std::vector<Group> range_suspects(const onnx::Source& source,
                                  const std::map<std::string, double>& magnitudes) {
  struct Cause {
    bool huge;
    std::string op_type;
    auto operator<=>(const Cause&) const = default;
  };
  const std::vector<const SourceNode*> nodes = computing_nodes(source);
  std::map<std::string, Cause> causes;  // of each large tensor
  std::map<Cause, double> largest;
  for (const SourceNode* node : nodes) {
    for (const std::string& name : node->outputs) {
      const auto found = magnitudes.find(name);
      if (found == magnitudes.end() || found->second <= kLarge) continue;
      const Cause& cause = causes[name] = {found->second > kHuge, node->op_type};
      largest[cause] = std::max(largest[cause], found->second);
    }
  }
  std::map<Cause, Group> groups;
  for (const SourceNode* node : nodes) {
    std::vector<std::string> tensors = onnx::names_read_by(*node);
    // A product accumulates in float32, so its operands may stay narrow if its readers take its result wide.
    if (node->op_type != "MatMul") tensors.insert(tensors.end(), node->outputs.begin(), node->outputs.end());
    for (const std::string& name : tensors) {
      if (!causes.contains(name)) continue;
      const Cause& cause = causes[name];
      promote(*node, {fmt::format("their tensors reach {:.3g}, and float16 ends at 65504", largest[cause])},
              groups[cause]);
    }
  }
  // The search keeps the last group that cures, which should be the overflow itself rather than its square.
  std::map<std::pair<double, Cause>, Group> ranked;
  for (auto& [cause, group] : groups)
    ranked[{largest[cause] > kLargestHalf ? 1 / largest[cause] : 0, cause}] = std::move(group);
  return groups_of(ranked);
}

class PromotionSearch {
 public:
  PromotionSearch(const Float32Comparison& comparison, double excess, const std::function<void()>& on_trial)
      : comparison_(comparison), on_trial_(on_trial), excess_(excess) {}

  Promotions run() && {
    if (comparison_.precision() == Precision::fp16) promote_for_range();
    if (comparison_.precision() == Precision::tf32) {
      promote_products();
    } else if (excess_ > 1) {
      promote_for_digits();
    }
    return std::move(found_);
  }

 private:
  double excess_with(const std::vector<Group>& groups) const {
    on_trial_();
    return comparison_.with(merged(found_, groups)).excess;
  }

  std::vector<Group> fewest_within(double aim, const std::vector<Group>& groups,
                                   int most_trials = kMostTrials) const {
    const auto at = [&](const std::vector<int>& positions) {
      return transformed(positions, [&](int position) { return groups[position]; });
    };
    return at(fewest_that_suffice(
        static_cast<int>(groups.size()), most_trials,
        [&](const std::vector<int>& positions) { return excess_with(at(positions)) <= aim; }));
  }

  void promote_for_range() {
    std::vector<Group> groups;
    try {
      groups = range_suspects(comparison_.source(), comparison_.largest_magnitudes());
    } catch (const Error&) {
      return;  // some value is no tensor, and the slower search needs no probe
    }
    if (groups.empty()) return;
    const double best = excess_with(groups);
    if (best >= excess_ / 2) return;
    groups = fewest_within(best <= 1 ? std::max(kAim, best) : 2 * best, groups);
    found_ = merged(found_, groups);
    excess_ = best;
  }

  Promotion for_rounding() const {
    return {fmt::format("rounding to {} there spoils the outputs", name_of(comparison_.precision())), true};
  }

  // In TF32 nothing else rounds, so that promoting them all gives float32.
  void promote_products() {
    std::vector<Group> products;
    for (const SourceNode* node : computing_nodes(comparison_.source())) {
      if (contains_product(comparison_.source(), *node))
        promote(*node, for_rounding(), products.emplace_back());
    }
    found_ = merged({}, fewest_within(kAimOfTf32, products, kMostTrialsOfTf32));
  }

  // Whatever else float32 cures, such as cancellation or underflow: first the operators, then their nodes.
  void promote_for_digits() {
    const std::vector<const SourceNode*> nodes = computing_nodes(comparison_.source());
    const Promotion promotion = for_rounding();
    std::map<std::string, Group> by_operator;
    for (const SourceNode* node : nodes) promote(*node, promotion, by_operator[node->op_type]);
    const double best = excess_with(groups_of(by_operator));
    if (best > 1) return;
    const double aim = std::max(kAim, best);
    const Promotions suspects = merged({}, fewest_within(aim, groups_of(by_operator)));
    std::vector<Group> single;
    for (const SourceNode* node : nodes) {
      if (suspects.contains(onnx::display_name(*node))) promote(*node, promotion, single.emplace_back());
    }
    const Group exact = merged({}, fewest_within(aim, single));
    Group rounded = exact;
    for (auto& [name, relaxed] : rounded) relaxed.exact = false;
    found_ = merged(found_, {excess_with({rounded}) <= aim ? rounded : exact});
  }

  const Float32Comparison& comparison_;
  const std::function<void()>& on_trial_;
  double excess_;
  Promotions found_;
};

}  // namespace

Promotions find_promotions(const Float32Comparison& comparison, const Deviation& deviation,
                           const std::function<void()>& on_trial) {
  return PromotionSearch(comparison, deviation.excess, on_trial).run();
}

}  // namespace outpace
