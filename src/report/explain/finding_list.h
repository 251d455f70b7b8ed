#pragma once

#include <functional>
#include <vector>

#include "report/explain/explanation.h"

namespace outpace {

constexpr double kSlowFactor = 2.5;  // a step that takes more than this many times its limit is slow

// Collects findings so that no step's time is at stake in two of them.
class FindingList {
 public:
  explicit FindingList(const Explanation& explanation)
      : explanation_(explanation), taken_(explanation.steps.size()) {}

  // A finding of the unclaimed steps for which `stake_ms`, the time that could be saved, is positive. The
  // largest come first, and their main nodes before all others.
  Finding gather(std::string kind, const std::function<double(int step)>& stake_ms) const;

  // Drops a finding that is worth less than a hundredth of a run, which leaves its steps free.
  void add(Finding finding, std::string text, std::string remedy);
  void insist(Finding finding, std::string text, std::string remedy);  // however little it is worth

  // Adds the unclaimed steps that take several times their roofline limit, grouped by operator and bound.
  void add_slow_steps(const std::function<std::string(const TimedStep&)>& remedy_for);

  void keep_nodes_with_role(Finding& finding, Role role) const;

  std::vector<Finding> ranked() &&;

 private:
  const Explanation& explanation_;
  std::vector<bool> taken_;
  std::vector<Finding> findings_;
};

}  // namespace outpace
