#include "report/explain/finding_list.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/spelling.h"

namespace outpace {

Finding FindingList::gather(std::string kind, const std::function<double(int step)>& stake_ms) const {
  std::multimap<double, int, std::greater<>> stakes;
  for (int step = 0; step < std::ssize(taken_); ++step) {
    const double stake = taken_[step] ? 0 : stake_ms(step);
    if (stake > 0) stakes.emplace(stake, step);
  }
  Finding finding{.kind = std::move(kind)};
  std::set<int> listed;
  for (const auto& [stake, step] : stakes) {
    finding.ms += stake;
    finding.steps.push_back(step);
    const int main = explanation_.steps[step].main_node;
    if (main >= 0 && listed.insert(main).second) finding.nodes.push_back(main);
  }
  for (const int step : finding.steps) {
    for (const int node : explanation_.steps[step].nodes) {
      if (listed.insert(node).second) finding.nodes.push_back(node);
    }
  }
  return finding;
}

void FindingList::add(Finding finding, std::string text, std::string remedy) {
  if (explanation_.percent(finding.ms) >= 1) insist(std::move(finding), std::move(text), std::move(remedy));
}

void FindingList::insist(Finding finding, std::string text, std::string remedy) {
  for (const int step : finding.steps) taken_[step] = true;
  finding.text = std::move(text);
  finding.remedy = std::move(remedy);
  findings_.push_back(std::move(finding));
}

void FindingList::add_slow_steps(const std::function<std::string(const TimedStep&)>& remedy_for) {
  const std::vector<TimedStep>& steps = explanation_.steps;
  const auto likeness = [](const TimedStep& step) { return std::pair(step.op, step.bound); };
  std::set<std::pair<std::string, Bound>> groups;
  for (const TimedStep& step : steps) groups.insert(likeness(step));
  for (const auto& group : groups) {
    Finding finding = gather("far_from_limit", [&](int index) {
      const TimedStep& step = steps[index];
      const bool slow = !step.nodes.empty() && step.ms > kSlowFactor * step.limit_ms;
      return slow && likeness(step) == group ? step.excess_ms() : 0;
    });
    if (finding.steps.empty()) continue;
    double limit_ms = 0;
    for (const int step : finding.steps) limit_ms += steps[step].limit_ms;
    const TimedStep& worst = steps[finding.steps[0]];
    const std::string text =
        fmt::format("{} far from the limit: {} ms for work that needs {} ms{}.",
                    counted(finding.steps.size(), worst.op + (explanation_.benchmark ? " step" : " layer")),
                    rounded(finding.ms + limit_ms), rounded(limit_ms),
                    worst.shapes.empty() ? "" : ", the worst on " + worst.shapes);
    add(std::move(finding), text, remedy_for(worst));
  }
}

void FindingList::keep_nodes_with_role(Finding& finding, Role role) const {
  std::erase_if(finding.nodes, [&](int node) { return explanation_.nodes[node].role != role; });
}

std::vector<Finding> FindingList::ranked() && {
  std::ranges::stable_sort(findings_, std::greater(), &Finding::ms);
  // It concerns the measurement, and would hide what concerns the model.
  std::stable_partition(findings_.begin(), findings_.end(),
                        [](const Finding& finding) { return finding.kind != "unstable"; });
  return std::move(findings_);
}

}  // namespace outpace
