#include "cuda/device/tuner.h"

#include <cmath>
#include <cstdlib>
#include <deque>

#include "base/hash.h"
#include "base/parallel.h"
#include "cuda/device/compiler.h"
#include "cuda/device/log.h"
#include "cuda/device/trial.h"
#include "cuda/device/verdict.h"
#include "cuda/lower/repeats.h"

namespace outpace::cuda {
namespace {

// A candidate of a group's first step, and what is known of it.
struct Option {
  Candidate candidate;
  std::optional<Tactic> tactic;
  std::string refusal;
};

using Options = std::vector<Option*>;

// Steps with one tuning key. The first stands for them all.
struct Group {
  int step;
  std::string key;
  std::vector<Option> options;  // in untuned_order
  Options preferred;            // taken without a trial, if workable
  Option* chosen = nullptr;

  template <typename Predicate>
  Options open_options(Predicate wanted) {
    Options found;
    for (Option& option : options) {
      if (option.refusal.empty() && wanted(option.candidate)) found.push_back(&option);
    }
    return found;
  }
  Options named(const std::string& name) {
    return open_options([&](const Candidate& candidate) { return candidate.name == name; });
  }
  Options contenders() {
    return open_options([](const Candidate& candidate) { return !candidate.last_resort; });
  }
  Options remaining() {
    return open_options([](const Candidate&) { return true; });
  }
};

Tactics tactics_of(const Options& options) {
  Tactics tactics;
  for (const Option* option : options) {
    if (option->tactic) tactics.push_back(&*option->tactic);
  }
  return tactics;
}

// The graph orders a step only against the buffers that it declares.
bool may_use(const Plan& plan, int step, const Address& address) {
  if (address.base != Address::Base::buffer) return true;
  return plan.buffers.at(address.index).space == Space::constant ||
         std::ranges::count(plan.steps[step].reads, address.index) > 0 ||
         std::ranges::count(plan.steps[step].writes, address.index) > 0;
}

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

class Tuner {
 public:
  Tuner(Build& build, const Preferences& preferences) : build_(build), preferences_(preferences) {
    if (const char* text = std::getenv("OUTPACE_TACTIC"); text != nullptr) wanted_text_ = text;
  }

  Selection run() {
    PhaseLog phases;
    form_groups();
    Options expected;
    for (Group& group : groups_) {
      group.preferred = preferred_for(group);
      std::ranges::copy(likely_needed(group), std::back_inserter(expected));
    }
    phases.end_phase("propose");
    realize(expected);
    phases.end_phase("generate and compile");
    take_first_workable([](Group& group) { return group.preferred; });
    check_preferences();
    tune_open_groups();
    take_first_workable([](Group& group) { return group.remaining(); });
    note_last_resorts();
    phases.end_phase("choose");
    Selection selection = collect();
    phases.end_phase("generate for repeated steps");
    return selection;
  }

 private:
  std::string forced_name(int step) const {
    return step < preferences_.forced.size() ? preferences_.forced[step] : "";
  }
  bool needs_trial(Group& group) const {
    return build_.options.tune && wanted_text_.empty() && group.contenders().size() > 1;
  }

  void note(const Group& group, const std::string& text) {
    log_line("{}", build_.summary.notes.emplace_back(step_label(build_.plan, group.step) + ": " + text));
  }

  void form_groups() {
    const Plan& plan = build_.plan;
    std::vector<std::string> keys(plan.steps.size());
    candidates_.resize(plan.steps.size());
    firsts_ = first_alike(plan);
    for (int step = 0; step < firsts_.size(); ++step) {
      if (forced_name(step) != forced_name(firsts_[step])) firsts_[step] = step;
    }
    parallel_for(std::ssize(plan.steps), [&](int64_t step) {
      if (firsts_[step] != step) return;
      keys[step] = tuning_key(plan, plan.steps[step]);
      candidates_[step] =
          propose(plan, plan.steps[step], build_.device, build_.options.disabled, build_.options.flexible);
    });
    std::map<std::pair<std::string, std::string>, Group*> known;
    for (int step = 0; step < keys.size(); ++step) {
      Group*& group = known[{keys[firsts_[step]], forced_name(step)}];
      if (group == nullptr) {
        group = &groups_.emplace_back(Group{step, keys[step]});
        for (const int index : untuned_order(candidates_[step]))
          group->options.push_back({candidates_[step][index]});
      }
      group_of_.push_back(group);
    }
  }

  Options preferred_for(Group& group) {
    if (const std::string name = forced_name(group.step); !name.empty()) {
      if (group.named(name).empty()) {
        fail(ErrorKind::bad_input, "{} has no candidate '{}'", step_label(build_.plan, group.step), name);
      }
      return group.named(name);
    }
    if (!wanted_text_.empty()) {
      return group.open_options(
          [&](const Candidate& candidate) { return candidate.name.find(wanted_text_) != std::string::npos; });
    }
    if (const auto sealed = preferences_.sealed.find(digest(group.key));
        sealed != preferences_.sealed.end()) {
      if (Options found = group.named(sealed->second); !found.empty()) return found;
    }
    return needs_trial(group) ? group.named(build_.options.cache.find(cache_key(group)).value_or(""))
                              : Options();
  }

  Options likely_needed(Group& group) const {
    if (group.preferred.empty() && needs_trial(group)) return group.contenders();
    const Options options = group.preferred.empty() ? group.remaining() : group.preferred;
    return options.empty() ? Options() : Options{options.front()};
  }

  std::string cache_key(const Group& group) {
    if (environment_.empty()) {
      environment_ =
          fmt::format("{} x{}, driver {}, NVRTC {}, cuBLASLt {}, cuDNN {}, headers {}, overlap {}",
                      build_.device.name, build_.device.multiprocessors, driver().version,
                      compiler_component().version, cublas_component().version, cudnn_component().version,
                      headers_digest(), build_.uses_programmatic_edges());
    }
    std::string key =
        fmt::format("winner on {} at {}\n{}", environment_, name_of(build_.plan.precision), group.key);
    for (const Option& option : group.options) key += "\n" + option.candidate.name;
    return key;
  }

  // Makes their tactics and compiles them, all in parallel.
  void realize(const Options& options) {
    parallel_for(std::ssize(options), [&](int64_t index) {
      if (!options[index]->tactic) options[index]->tactic = options[index]->candidate.make();
    });
    build_.kernels->compile(tactics_of(options), build_.options);
  }

  // Asks the driver and the libraries whether they accept an option, without running it.
  bool is_workable(const Group& group, Option& option) {
    if (placeholder_.bytes() == 0) placeholder_ = DeviceMemory(kAllocationAlignment, "tuning");
    const auto placeholder_for = [&](const Address& address) {
      ensure(may_use(build_.plan, group.step, address), "a tactic uses only its step's buffers");
      return placeholder_.at(0);
    };
    try {
      build_.launcher->commands_for(*option.tactic, *build_.kernels, {placeholder_for});
      return true;
    } catch (const Refusal& refusal) {
      option.refusal = refusal.what();
      log_line("{}: '{}' refused: {}", step_label(build_.plan, group.step), option.candidate.name,
               option.refusal);
    } catch (const Error& error) {
      // A defect or a broken library costs only this option, unless the caller asked for that very one.
      if (!forced_name(group.step).empty()) throw;
      option.refusal = error.what();
      if (noted_failures_.insert(option.refusal).second) {
        note(group, fmt::format("'{}' is left out: {}", option.candidate.name, option.refusal));
      }
    }
    return false;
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
      realize(next);
      for (size_t index = 0; index < open.size(); ++index) {
        if (is_workable(*open[index], *next[index])) open[index]->chosen = next[index];
      }
    }
  }

  void check_preferences() {
    int unsealed = 0;
    for (const Group& group : groups_) {
      if (group.chosen == nullptr && !forced_name(group.step).empty())
        throw Refusal(group.preferred.front()->refusal);
      const auto sealed = preferences_.sealed.find(digest(group.key));
      if (group.chosen == nullptr || sealed == preferences_.sealed.end() ||
          sealed->second != group.chosen->candidate.name) {
        ++unsealed;
      }
    }
    if (unsealed == 0 || preferences_.sealed.empty()) return;
    build_.summary.notes.push_back(
        fmt::format("the saved tactics of {} of {} distinct steps do not apply here, and were chosen again",
                    unsealed, groups_.size()));
  }

  void note_last_resorts() {
    for (Group& group : groups_) {
      if (group.chosen == nullptr || !group.chosen->candidate.last_resort) continue;
      const Option& best_guess = group.options.front();
      if (best_guess.refusal.empty() || !group.contenders().empty()) continue;
      note(group, fmt::format("it runs slowly, as every faster tactic was refused ('{}': {})",
                              best_guess.candidate.name, best_guess.refusal));
    }
  }

  void tune_open_groups() {
    std::vector<Group*> open;
    Options all;
    for (Group& group : groups_) {
      if (group.chosen != nullptr || !needs_trial(group)) continue;
      open.push_back(&group);
      std::ranges::copy(group.contenders(), std::back_inserter(all));
    }
    if (open.empty()) return;
    PhaseLog phases;
    realize(all);
    build_.constants.prepare(constants_used_by(build_.plan, tactics_of(all)));
    phases.end_phase("pack constants for trials");
    TrialGround ground(build_);
    for (Group* group : open) {
      tune(*group, ground);
      ++build_.summary.steps_tuned;
      if (build_.options.progress)
        build_.options.progress("tuning", build_.summary.steps_tuned, static_cast<int>(open.size()));
    }
    phases.end_phase("trials");
  }

  // Without any agreement, a last resort joins in as the plainest statement of the step, and has the last
  // word.
  void tune(Group& group, TrialGround& ground) {
    constexpr size_t kKeyShown = 200;
    std::string shown = group.key.substr(0, kKeyShown);
    std::ranges::replace(shown, '\n', ' ');
    log_line("{}, {} alike: {}", step_label(build_.plan, group.step), std::ranges::count(group_of_, &group),
             shown);
    if (hold_trial(group, group.contenders(), ground) || group.contenders().empty()) return;
    const Options everyone = group.remaining();
    if (everyone.back()->candidate.last_resort) {
      realize(everyone);
      build_.constants.prepare(constants_used_by(build_.plan, tactics_of(everyone)));
      if (hold_trial(group, everyone, ground)) return;
    }
    const Options left = group.remaining();
    if (left.empty()) return;
    group.chosen = left.back()->candidate.last_resort ? left.back() : left.front();
    note(group,
         fmt::format("its tactics disagree on trial data, so '{}' is used unconfirmed; check the model with "
                     "`outpace verify`",
                     group.chosen->candidate.name));
  }

  // Whether it found a winner.
  bool hold_trial(Group& group, Options options, TrialGround& ground) {
    std::erase_if(options, [&](Option* option) { return !is_workable(group, *option); });
    if (options.empty()) return false;
    std::vector<Contender> contenders;
    for (const Option* option : options) contenders.push_back({option->candidate.name, &*option->tactic});
    std::vector<Outcome> outcomes = ground.run(group.step, contenders);
    if (logging()) log_outcomes(contenders, outcomes);
    for (size_t index = 0; index < options.size(); ++index) options[index]->refusal = outcomes[index].refusal;
    std::erase_if(options, [](const Option* option) { return !option->refusal.empty(); });
    std::erase_if(outcomes, [](const Outcome& outcome) { return !outcome.refusal.empty(); });

    std::vector<Entrant> entrants;
    for (size_t index = 0; index < options.size(); ++index) {
      entrants.push_back({options[index]->candidate.name, outcomes[index].microseconds});
    }
    const Verdict verdict =
        judge(entrants, [&](int first, int second) { return agree(outcomes[first], outcomes[second]); });
    if (!verdict.winner) return false;
    group.chosen = options[*verdict.winner];
    log_line("  winner: {}", group.chosen->candidate.name);
    for (const int wrong : verdict.wrong) {
      note(group, fmt::format("'{}' is left out, because its result differs from the others'",
                              entrants[wrong].name));
    }
    build_.options.cache.store(cache_key(group), group.chosen->candidate.name);
    return true;
  }

  bool agree(const Outcome& first, const Outcome& second) const {
    return largest_error(first, second,
                         [&](DType dtype) { return tolerance(build_.plan.precision, dtype); }) <= 1;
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

  [[noreturn]] void refuse(const Group& group) const {
    std::string reasons;
    for (const Option& option : group.options)
      reasons += fmt::format("\n  {}: {}", option.candidate.name, option.refusal);
    throw Refusal(fmt::format("{} cannot run on this GPU; see `outpace env`, or use --device cpu{}",
                              step_label(build_.plan, group.step), reasons));
  }

  Selection collect() {
    Selection selection{std::vector<Tactic>(group_of_.size())};
    for (const Group& group : groups_) {
      if (group.chosen == nullptr) refuse(group);
      selection.choices[digest(group.key)] = group.chosen->candidate.name;
    }
    parallel_for(std::ssize(group_of_), [&](int64_t step) {
      if (firsts_[step] != step) return;
      const Option& chosen = *group_of_[step]->chosen;
      const auto own_candidate =
          std::ranges::find(candidates_[step], chosen.candidate.name, &Candidate::name);
      ensure(own_candidate != candidates_[step].end(),
             "steps with equal tuning keys have the same candidates");
      selection.tactics[step] = step == group_of_[step]->step ? *chosen.tactic : own_candidate->make();
    });
    for (int step = 0; step < firsts_.size(); ++step) {
      if (const int first = firsts_[step]; first != step)
        selection.tactics[step] =
            rebound(selection.tactics[first], build_.plan.steps[first], build_.plan.steps[step]);
    }
    for (const Group* group : group_of_) build_.summary.tactics.push_back(group->chosen->candidate.name);
    build_.kernels->compile(pointers_to(selection.tactics), build_.options);
    return selection;
  }

  Build& build_;
  const Preferences& preferences_;
  std::string wanted_text_, environment_;
  std::vector<int> firsts_;                         // by step: the step that is lowered in its place
  std::vector<std::vector<Candidate>> candidates_;  // by step, for those that are lowered
  std::deque<Group> groups_;
  std::vector<Group*> group_of_;  // by step
  DeviceMemory placeholder_;
  std::set<std::string> noted_failures_;
};

}  // namespace

Selection select_tactics(Build& build, const Preferences& preferences) {
  return Tuner(build, preferences).run();
}

}  // namespace outpace::cuda
