#include "cuda/tune/tuner.h"

#include <sstream>

#include "cuda/driver/log.h"
#include "cuda/tune/contest.h"
#include "cuda/tune/refinement.h"

namespace outpace::cuda {
namespace {

class Tuner {
 public:
  Tuner(Build& build, const std::map<std::string, std::string>& saved)
      : build_(build), saved_(saved), groups_(build) {}

  Selection run() {
    Options expected;
    size_t index = 0;
    for (Group& group : groups_) {
      group.preferred = preferred_for(group, index++);
      std::ranges::copy(likely_needed(group), std::back_inserter(expected));
    }
    phases_.end_phase("propose");
    groups_.realize(expected);
    phases_.end_phase("generate and compile");
    take_first_workable([](Group& group) { return group.preferred; });
    note_changed_choices();
    tune_open_groups();
    take_first_workable([](Group& group) { return group.remaining(); });
    note_last_resorts();
    note_if_missed(&DeviceSpec::has_cudnn, cudnn_component);
    note_if_missed(&DeviceSpec::has_cublas, cublas_component);
    phases_.end_phase("choose");
    for (const Group& group : groups_) {
      if (group.chosen == nullptr) refuse(group);
    }
    std::vector<Tactic> tactics = groups_.chosen_tactics();
    phases_.end_phase("generate for repeated steps");
    if (build_.options.switches.whole_run_tuning) refine(tactics);
    return collect(std::move(tactics));
  }

 private:
  bool is_tuning() const { return build_.options.tune && !build_.options.tactic_filter; }
  bool needs_trial(Group& group) const { return is_tuning() && group.contenders().size() > 1; }

  std::vector<std::string> cached_lines(const std::string& key) const {
    std::vector<std::string> lines;
    std::istringstream text(build_.options.cache.find(key).value_or(""));
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    return lines;
  }

  // What an earlier build found best in the whole run, if any did.
  Options refined_choice(Group& group, size_t index) {
    if (!build_.options.switches.whole_run_tuning) return {};
    if (!refined_) refined_ = cached_lines(groups_.cache_key());
    return index < refined_->size() ? group.named((*refined_)[index]) : Options();
  }

  Options preferred_for(Group& group, size_t index) {
    if (const TacticFilter& filter = build_.options.tactic_filter)
      return group.open_options(
          [&](const Candidate& candidate) { return filter(group.step(), candidate.name); });
    if (const auto saved = saved_.find(group.key); saved != saved_.end()) {
      if (Options found = group.named(saved->second); !found.empty()) return found;
    }
    if (!needs_trial(group)) return {};
    if (Options found = refined_choice(group, index); !found.empty()) return found;
    Options ranking;
    for (const std::string& name : cached_lines(groups_.cache_key(group)))
      std::ranges::copy(group.named(name), std::back_inserter(ranking));
    if (ranking.empty()) return {};
    group.is_measured = true;
    group.runners_up.assign(ranking.begin() + 1, ranking.end());
    return {ranking.front()};
  }

  // A failure, such as a lack of memory, leaves the choices that were made until then.
  void refine(std::vector<Tactic>& tactics) {
    if (std::ranges::all_of(groups_, [](const Group& group) { return group.runners_up.empty(); })) return;
    try {
      refine_choices(build_, groups_, tactics);
    } catch (const Error& error) {
      build_.launcher->stream().finish("try the whole run");  // after a fault of the GPU nothing works
      log_line("the whole run was not tuned: {}", error.what());
      return;
    }
    phases_.end_phase("tune the whole run");
    std::string names;
    for (Group& group : groups_) {
      if (needs_trial(group) && !group.is_measured) return;
      names += group.chosen->candidate.name + "\n";
    }
    build_.options.cache.store(groups_.cache_key(), names);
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

  void note_changed_choices() {
    int changed = 0;
    for (const Group& group : groups_) {
      const auto saved = saved_.find(group.key);
      if (group.chosen == nullptr || saved == saved_.end() || saved->second != group.chosen->candidate.name)
        ++changed;
    }
    if (changed == 0 || saved_.empty()) return;
    build_.summary.notes.push_back(
        fmt::format("the saved tactics of {} of {} distinct steps do not apply here, and were chosen again",
                    changed, groups_.size()));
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
      const std::vector<Candidate> candidates =
          propose(build_.plan, build_.plan.steps[group.step()], equipped, build_.options.switches,
                  build_.options.dynamic_kernels);
      if (candidates.size() > group.options.size()) slow += static_cast<int>(group.steps.size());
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
                              step_label(build_.plan, group.step()), reasons));
  }

  Selection collect(std::vector<Tactic> tactics) {
    build_.summary.tactics.resize(tactics.size());
    Selection selection{std::move(tactics)};
    for (const Group& group : groups_) {
      selection.choices[group.key] = group.chosen->candidate.name;
      for (const int step : group.steps) build_.summary.tactics[step] = group.chosen->candidate.name;
    }
    return selection;
  }

  Build& build_;
  const std::map<std::string, std::string>& saved_;
  PhaseLog phases_;
  StepGroups groups_;
  std::optional<std::vector<std::string>> refined_;  // by group
};

}  // namespace

Selection select_tactics(Build& build, const std::map<std::string, std::string>& saved) {
  return Tuner(build, saved).run();
}

}  // namespace outpace::cuda
