#include "cuda/tune/contest.h"

#include <cmath>

#include "cuda/driver/log.h"
#include "cuda/tune/trial.h"
#include "cuda/tune/verdict.h"

namespace outpace::cuda {
namespace {

// The largest error among the written buffers, as `scale` weighs it for their type.
double largest_error(const Outcome& first, const Outcome& second, const std::function<double(DType)>& scale) {
  double largest = 0;
  for (size_t index = 0; index < first.samples.size(); ++index) {
    const double error =
        relative_error(first.samples[index], second.samples[index]) / scale(first.samples[index].dtype());
    largest = std::isnan(error) ? INFINITY : std::max(largest, error);
  }
  return largest;
}

class Contests {
 public:
  Contests(Build& build, StepGroups& groups) : build_(build), groups_(groups), ground_(build) {}

  void prepare(const Options& options) {
    groups_.realize(options);
    build_.constants.prepare(constants_used_by(build_.plan, tactics_of(options)));
  }

  // Without any agreement, a last resort joins in as the plainest statement of the step, and has the last
  // word.
  void decide(Group& group) {
    log_heading(group);
    if (hold_trial(group, group.contenders()) || group.contenders().empty()) return;
    const Options everyone = group.remaining();
    if (everyone.back()->candidate.last_resort) {
      prepare(everyone);
      if (hold_trial(group, everyone)) return;
    }
    const Options left = group.remaining();
    if (left.empty()) return;
    group.chosen = left.back()->candidate.last_resort ? left.back() : left.front();
    groups_.note(group, fmt::format("its tactics disagree on trial data, so '{}' is used unconfirmed; check "
                                    "the model with `outpace verify`",
                                    group.chosen->candidate.name));
  }

 private:
  // Whether it found a winner.
  bool hold_trial(Group& group, Options options) {
    std::erase_if(options, [&](Option* option) { return !groups_.is_workable(group, *option); });
    if (options.empty()) return false;
    std::vector<Contender> contenders;
    for (const Option* option : options) contenders.push_back({option->candidate.name, &*option->tactic});
    std::vector<Outcome> outcomes = ground_.run(group.step(), contenders);
    if (logging()) log_outcomes(contenders, outcomes);
    for (size_t index = 0; index < options.size(); ++index) options[index]->refusal = outcomes[index].refusal;
    std::erase_if(options, [](const Option* option) { return !option->refusal.empty(); });
    std::erase_if(outcomes, [](const Outcome& outcome) { return !outcome.refusal.empty(); });

    std::vector<Entrant> entrants;
    for (size_t index = 0; index < options.size(); ++index) {
      entrants.push_back({options[index]->candidate.name, outcomes[index].microseconds});
    }
    const auto agreeing = [&](int first, int second) { return agree(outcomes[first], outcomes[second]); };
    const Verdict verdict = judge(entrants, agreeing);
    if (!verdict.winner) return false;
    group.chosen = options[*verdict.winner];
    log_line("  winner: {}", group.chosen->candidate.name);
    for (const int wrong : verdict.wrong) {
      groups_.note(group, fmt::format("'{}' is left out, because its result differs from the others'",
                                      entrants[wrong].name));
    }
    group.runners_up.clear();
    std::string ranking = group.chosen->candidate.name;
    for (const int index : runners_up(entrants, *verdict.winner, agreeing))
      ranking += "\n" + group.runners_up.emplace_back(options[index])->candidate.name;
    group.is_measured = !group.lost_an_option;
    if (group.is_measured) build_.options.cache.store(groups_.cache_key(group), ranking);
    return true;
  }

  bool agree(const Outcome& first, const Outcome& second) const {
    return largest_error(first, second,
                         [&](DType dtype) { return tolerance(build_.plan.precision, dtype); }) <= 1;
  }

  void log_heading(const Group& group) const {
    log_line("{}, {} alike: {}", step_label(build_.plan, group.step()), group.steps.size(),
             to_string(build_.plan.steps[group.step()].region.extents));
  }

  void log_outcomes(const std::vector<Contender>& contenders, const std::vector<Outcome>& outcomes) const {
    const Outcome* first = nullptr;
    for (size_t index = 0; index < outcomes.size(); ++index) {
      const Outcome& outcome = outcomes[index];
      if (!outcome.refusal.empty()) {
        log_line("  {:<44} refused: {}", contenders[index].name, outcome.refusal);
        continue;
      }
      if (first == nullptr) first = &outcome;
      log_line("  {:<44} {:9.2f} us{} error {:.1e}{}", contenders[index].name, outcome.microseconds,
               outcome.timed_closely ? "" : " (single run)",
               largest_error(*first, outcome, [](DType) { return 1; }),
               agree(*first, outcome) ? "" : " DIFFERS");
    }
  }

  Build& build_;
  StepGroups& groups_;
  TrialGround ground_;
};

}  // namespace

void hold_contests(Build& build, StepGroups& groups, const std::vector<Group*>& open) {
  PhaseLog phases;
  Contests contests(build, groups);
  Options all;
  for (Group* group : open) std::ranges::copy(group->contenders(), std::back_inserter(all));
  contests.prepare(all);
  phases.end_phase("pack constants for trials");
  int done = 0;
  std::string lack;
  for (Group* group : open) {
    try {
      contests.decide(*group);
      ++build.summary.steps_tuned;
    } catch (const OutOfMemory& error) {
      lack = error.what();
    }
    if (build.options.progress) build.options.progress("tuning", ++done, static_cast<int>(open.size()));
  }
  if (!lack.empty()) {
    build.summary.notes.push_back(
        fmt::format("{} of {} distinct steps were not tuned, and may be slower ({})",
                    open.size() - build.summary.steps_tuned, open.size(), lack));
  }
  phases.end_phase("trials");
}

}  // namespace outpace::cuda
