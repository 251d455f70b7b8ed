#include "cuda/tune/refinement.h"

#include <algorithm>
#include <numeric>

#include "base/interruption.h"
#include "base/statistics.h"
#include "base/stopwatch.h"
#include "cuda/driver/log.h"
#include "cuda/tune/verdict.h"
#include "cuda/tune/whole_run.h"

namespace outpace::cuda {
namespace {

constexpr double kMostMilliseconds = 2000, kMillisecondsInATurn = 1.5;
constexpr double kLongestRun = 50;  // in milliseconds; a step's neighbours matter little there
constexpr int64_t kMostWeightBytes = int64_t{1} << 30;  // beyond this, copying them takes all the time

// A custom operator sees only real data.
bool can_try_whole_run(const Plan& plan) {
  int64_t weight_bytes = 0;
  for (const Buffer& buffer : plan.buffers)
    weight_bytes += buffer.space == Space::constant ? buffer.byte_size() : 0;
  return plan.steps.size() > 1 && weight_bytes <= kMostWeightBytes &&
         std::ranges::count(plan.steps, StepKind::custom, &Step::kind) == 0;
}

// Steps of one group need the same scratch memory, so its first speaks for them.
std::vector<Tactics> all_tactics_by_step(StepGroups& groups, const std::vector<Tactic>& chosen) {
  std::vector<Tactics> all(chosen.size());
  for (const Group& group : groups) {
    for (const int step : group.steps) {
      all[step] = tactics_of(group.runners_up);
      all[step].push_back(&chosen[step]);
    }
  }
  return all;
}

class Refinement {
 public:
  Refinement(Build& build, StepGroups& groups, std::vector<Tactic>& tactics)
      : build_(build), groups_(groups), tactics_(tactics), run_(build, all_tactics_by_step(groups, tactics)) {
    std::vector<int> steps(tactics.size());
    std::iota(steps.begin(), steps.end(), 0);
    parts_ = run_.prepare(steps, pointers_to(tactics));
    graph_ = run_.record(parts_);
    milliseconds_ = time(graph_);
    runs_ = static_cast<int>(std::clamp(kMillisecondsInATurn / milliseconds_, 3.0, 15.0));
    log_line("the whole run takes {:.2f} us", 1000 * milliseconds_);
  }

  bool is_too_long() const { return milliseconds_ > kLongestRun; }

  void challenge(Group& group, Option& rival) {
    std::vector<Tactic> tactics = groups_.tactics_for(group, rival);
    std::vector<WholeRun::Part> parts = parts_, own = run_.prepare(group.steps, pointers_to(tactics));
    for (size_t index = 0; index < own.size(); ++index) parts[group.steps[index]] = std::move(own[index]);
    DeviceGraph graph = run_.record(parts);
    const bool wins = is_clearly_faster([&] {
      const double before = time(graph_), after = time(graph);
      log_line("  {} as '{}': {:.2f} us, from {:.2f}", step_label(build_.plan, group.step()),
               rival.candidate.name, 1000 * after, 1000 * before);
      return after / before;
    });
    if (wins) {
      log_line("  taken");
      group.chosen = &rival;
      graph_ = std::move(graph);
      parts_ = std::move(parts);
      for (size_t index = 0; index < tactics.size(); ++index)
        tactics_[group.steps[index]] = std::move(tactics[index]);
    }
    build_.constants.keep_only(constants_used_by(build_.plan, pointers_to(tactics_)));
  }

 private:
  double time(const DeviceGraph& graph) const {
    return distribution_of(graph.time(build_.launcher->stream(), runs_, "try the whole run")).median;
  }

  Build& build_;
  StepGroups& groups_;
  std::vector<Tactic>& tactics_;
  WholeRun run_;
  std::vector<WholeRun::Part> parts_;  // by step
  DeviceGraph graph_;
  double milliseconds_ = 0;  // of a run with the first choices
  int runs_ = 3;
};

}  // namespace

void refine_choices(Build& build, StepGroups& groups, std::vector<Tactic>& tactics) {
  if (!can_try_whole_run(build.plan)) return;
  std::vector<Group*> open;
  Options rivals;
  for (Group& group : groups) {
    if (!group.runners_up.empty()) open.push_back(&group);
    std::ranges::copy(group.runners_up, std::back_inserter(rivals));
  }
  groups.realize(rivals);
  std::ranges::stable_sort(open, std::greater(), [](const Group* group) { return group->steps.size(); });
  Refinement refinement(build, groups, tactics);
  if (refinement.is_too_long()) return;
  const Stopwatch elapsed;
  // Every group's best runner-up comes before any group's second, since time may run out.
  for (size_t rank = 0; rank < kMostRunnersUp; ++rank) {
    for (Group* group : open) {
      check_interruption();
      if (elapsed.milliseconds() > kMostMilliseconds) return;
      if (rank < group->runners_up.size() && groups.is_workable(*group, *group->runners_up[rank]))
        refinement.challenge(*group, *group->runners_up[rank]);
    }
  }
}

}  // namespace outpace::cuda
