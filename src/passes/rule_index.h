#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <vector>

#include "base/error.h"
#include "passes/rule.h"

namespace outpace::passes {

// The rules in use, by the roots that they take. A rule keeps its number when the rules in use change.
class RuleIndex {
 public:
  static constexpr size_t kMostRules = 128;
  using Set = std::bitset<kMostRules>;

  struct Entry {
    const Rule* rule;
    size_t number;
  };

  // The rules must stay where they are until the next call.
  void use(const std::vector<Rule>& rules) {
    rules_.clear();
    for (const Rule& rule : rules) {
      const size_t number = std::ranges::find(known_, rule.apply) - known_.begin();
      if (number == known_.size()) known_.push_back(rule.apply);
      ensure(number < kMostRules, "every rule has a place in a set of rules");
      rules_.push_back({&rule, number});
    }
    listed_.reset();
  }

  const std::vector<Entry>& offered(const Node& root) {
    const size_t label = Roots::label_of(root);
    std::vector<Entry>& entries = by_label_[label];
    if (!listed_[label]) {
      listed_.set(label);
      entries = rules_;
      std::erase_if(entries, [&](const Entry& entry) { return !entry.rule->roots.holds(root); });
    }
    return entries;
  }

 private:
  std::vector<decltype(Rule::apply)> known_;
  std::vector<Entry> rules_;
  std::array<std::vector<Entry>, Roots::kLabels> by_label_;
  std::bitset<Roots::kLabels> listed_;
};

}  // namespace outpace::passes
