#include "cuda/tune/tuner.h"

#include <cstdlib>

#include "base/hash.h"
#include "cuda/driver/log.h"
#include "cuda/tune/contest.h"

namespace outpace::cuda {
namespace {

class Tuner {
 public:
  Tuner(Build& build, const Preferences& preferences)
      : build_(build), sealed_(preferences.sealed), groups_(build, preferences.forced) {
    if (const char* text = std::getenv("OUTPACE_TACTIC"); text != nullptr) wanted_text_ = text;
  }

  Selection run() {
    Options expected;
    for (Group& group : groups_) {
      group.preferred = preferred_for(group);
      std::ranges::copy(likely_needed(group), std::back_inserter(expected));
    }
    phases_.end_phase("propose");
    groups_.realize(expected);
    phases_.end_phase("generate and compile");
    take_first_workable([](Group& group) { return group.preferred; });
    check_preferences();
    tune_open_groups();
    take_first_workable([](Group& group) { return group.remaining(); });
    note_last_resorts();
    note_if_missed(&DeviceSpec::has_cudnn, cudnn_component);
    note_if_missed(&DeviceSpec::has_cublas, cublas_component);
    phases_.end_phase("choose");
    Selection selection = collect();
    phases_.end_phase("generate for repeated steps");
    return selection;
  }

 private:
  bool needs_trial(Group& group) const {
    return build_.options.tune && wanted_text_.empty() && group.contenders().size() > 1;
  }

  Options preferred_for(Group& group) {
    if (const std::string& name = group.forced_name; !name.empty()) {
      if (group.named(name).empty()) {
        fail(ErrorKind::bad_input, "{} has no candidate '{}'", step_label(build_.plan, group.step), name);
      }
      return group.named(name);
    }
    if (!wanted_text_.empty()) {
      return group.open_options(
          [&](const Candidate& candidate) { return candidate.name.find(wanted_text_) != std::string::npos; });
    }
    if (const auto sealed = sealed_.find(digest(group.key)); sealed != sealed_.end()) {
      if (Options found = group.named(sealed->second); !found.empty()) return found;
    }
    if (!needs_trial(group)) return {};
    return group.named(build_.options.cache.find(groups_.cache_key(group)).value_or(""));
  }

  Options likely_needed(Group& group) const {
    if (group.preferred.empty() && needs_trial(group)) return group.contenders();
    const Options options = group.preferred.empty() ? group.remaining() : group.preferred;
    return options.empty() ? Options() : Options{options.front()};
  }

  // In rounds, so that each round's kernels compile together.
  void take_first_workable(const std::function<Options(Group&)>& options_of) {
    while (true) {
      std::vector<Group*> open;
      Options next;
      for (Group& group : groups_) {
        if (group.chosen != nullptr) continue;
        const Options options = options_of(group);
        const auto first =
            std::ranges::find_if(options, [](const Option* option) { return option->refusal.empty(); });
        if (first == options.end()) continue;
        open.push_back(&group);
        next.push_back(*first);
      }
      if (open.empty()) return;
      groups_.realize(next);
      for (size_t index = 0; index < open.size(); ++index) {
        if (groups_.is_workable(*open[index], *next[index])) open[index]->chosen = next[index];
      }
    }
  }

  void check_preferences() {
    int unsealed = 0;
    for (const Group& group : groups_) {
      if (group.chosen == nullptr && !group.forced_name.empty())
        throw Refusal(group.preferred.front()->refusal);
      const auto sealed = sealed_.find(digest(group.key));
      if (group.chosen == nullptr || sealed == sealed_.end() ||
          sealed->second != group.chosen->candidate.name)
        ++unsealed;
    }
    if (unsealed == 0 || sealed_.empty()) return;
    build_.summary.notes.push_back(
        fmt::format("the saved tactics of {} of {} distinct steps do not apply here, and were chosen again",
                    unsealed, groups_.size()));
  }

  void tune_open_groups() {
    std::vector<Group*> open;
    for (Group& group : groups_) {
      if (group.chosen == nullptr && needs_trial(group)) open.push_back(&group);
    }
    if (!open.empty()) hold_contests(build_, groups_, open);
  }

  void note_last_resorts() {
    for (Group& group : groups_) {
      if (group.chosen == nullptr || !group.chosen->candidate.last_resort) continue;
      const Option& best_guess = group.options.front();
      if (best_guess.refusal.empty() || !group.contenders().empty()) continue;
      groups_.note(group, fmt::format("it runs slowly, as every faster tactic was refused ('{}': {})",
                                      best_guess.candidate.name, best_guess.refusal));
    }
  }

  // Counts the steps that have only a last resort, and would have more with the library.
  void note_if_missed(bool DeviceSpec::*has_library, Component (*component)()) {
    if (build_.device.*has_library) return;
    DeviceSpec equipped = build_.device;
    equipped.*has_library = true;
    int slow = 0;
    for (const Group& group : groups_) {
      if (group.chosen == nullptr || !group.chosen->candidate.last_resort) continue;
      const std::vector<Candidate> candidates = propose(build_.plan, build_.plan.steps[group.step], equipped,
                                                        build_.options.disabled, build_.options.flexible);
      if (candidates.size() > group.options.size()) slow += group.size;
    }
    if (slow == 0) return;
    const Component library = component();
    build_.summary.notes.push_back(fmt::format("{} of {} steps run slowly, as {} is missing: {}", slow,
                                               build_.plan.steps.size(), library.name, library.remedy));
  }

  [[noreturn]] void refuse(const Group& group) const {
    std::string reasons;
    for (const Option& option : group.options)
      reasons += fmt::format(" ({}: {})", option.candidate.name, option.refusal);
    throw Refusal(fmt::format("{} cannot run on this GPU; see `outpace env`, or use --device cpu{}",
                              step_label(build_.plan, group.step), reasons));
  }

  Selection collect() {
    Selection selection;
    for (const Group& group : groups_) {
      if (group.chosen == nullptr) refuse(group);
      selection.choices[digest(group.key)] = group.chosen->candidate.name;
    }
    selection.tactics = groups_.chosen_tactics();
    return selection;
  }

  Build& build_;
  const std::map<std::string, std::string>& sealed_;
  PhaseLog phases_;
  StepGroups groups_;
  std::string wanted_text_;
};

}  // namespace

Selection select_tactics(Build& build, const Preferences& preferences) {
  return Tuner(build, preferences).run();
}

}  // namespace outpace::cuda
