#include "cuda/tune/step_groups.h"

#include <fmt/ranges.h>

#include <numeric>

#include "base/hash.h"
#include "base/parallel.h"
#include "cuda/driver/compiler.h"
#include "cuda/driver/log.h"
#include "cuda/lower/repeats.h"
#include "cuda/tune/verdict.h"

namespace outpace::cuda {
namespace {

// The graph orders a step only against the buffers that it declares.
bool may_use(const Plan& plan, int step, const Address& address) {
  if (address.base != Address::Base::buffer) return true;
  return plan.buffers.at(address.index).space == Space::constant ||
         std::ranges::count(plan.steps[step].reads, address.index) > 0 ||
         std::ranges::count(plan.steps[step].writes, address.index) > 0;
}

}  // namespace

Tactics tactics_of(const Options& options) {
  Tactics tactics;
  for (const Option* option : options) {
    if (option->tactic) tactics.push_back(&*option->tactic);
  }
  return tactics;
}

Options Group::open_options(const std::function<bool(const Candidate&)>& wanted) {
  Options found;
  for (Option& option : options) {
    if (option.refusal.empty() && wanted(option.candidate)) found.push_back(&option);
  }
  return found;
}

Options Group::named(const std::string& name) {
  return open_options([&](const Candidate& candidate) { return candidate.name == name; });
}

Options Group::contenders() {
  return open_options([](const Candidate& candidate) { return !candidate.last_resort; });
}

Options Group::remaining() {
  return open_options([](const Candidate&) { return true; });
}

StepGroups::StepGroups(Build& build)
    : build_(build), firsts_(first_alike(build.plan)), candidates_(build.plan.steps.size()) {
  const Plan& plan = build_.plan;
  std::vector<std::string> keys(plan.steps.size());
  parallel_if_slow(std::ssize(plan.steps), [&](int64_t step) {
    if (firsts_[step] != step) return;
    keys[step] = tuning_key(plan, plan.steps[step]);
    candidates_[step] = propose(plan, plan.steps[step], build_.device, build_.options.switches,
                                build_.options.dynamic_kernels);
  });
  std::map<std::string, Group*> known;
  for (int step = 0; step < keys.size(); ++step) {
    Group*& group = known[keys[firsts_[step]]];
    if (group == nullptr) {
      group = &groups_.emplace_back(Group{keys[step]});
      for (const int index : untuned_order(candidates_[step]))
        group->options.push_back({candidates_[step][index]});
    }
    group->steps.push_back(step);
    group_of_.push_back(group);
  }
}

void StepGroups::realize(const Options& options) {
  parallel_if_slow(std::ssize(options), [&](int64_t index) {
    if (!options[index]->tactic) options[index]->tactic = options[index]->candidate.make();
  });
  build_.kernels->compile(tactics_of(options), build_.options);
}

bool StepGroups::is_workable(Group& group, Option& option) {
  if (placeholder_.bytes() == 0) placeholder_ = DeviceMemory(kAllocationAlignment, "choosing tactics");
  const auto placeholder_for = [&](const Address& address) {
    ensure(may_use(build_.plan, group.step(), address), "a tactic uses only its step's buffers");
    return placeholder_.at(0);
  };
  try {
    build_.launcher->commands_for(*option.tactic, *build_.kernels, {placeholder_for});
    return true;
  } catch (const OutOfMemory&) {
    throw;  // it says nothing of this option
  } catch (const Refusal& refusal) {
    option.refusal = refusal.what();
    log_line("{}: '{}' refused: {}", step_label(build_.plan, group.step()), option.candidate.name,
             option.refusal);
  } catch (const Error& error) {
    // A defect or a broken library costs only this option.
    option.refusal = error.what();
    group.lost_an_option = true;
    if (noted_failures_.insert(option.refusal).second)
      note(group, fmt::format("'{}' is left out: {}", option.candidate.name, option.refusal));
  }
  return false;
}

void StepGroups::note(const Group& group, const std::string& text) {
  log_line("{}", build_.summary.notes.emplace_back(step_label(build_.plan, group.step()) + ": " + text));
}

std::string StepGroups::cache_key(const Group& group) {
  if (environment_.empty()) {
    environment_ = fmt::format("{} x{}, driver {}, NVRTC {}, cuBLASLt {}, cuDNN {}, headers {}, overlap {}",
                               build_.device.name, build_.device.multiprocessors, driver().version,
                               compiler_component().version, cublas_component().version,
                               cudnn_component().version, headers_digest(), build_.uses_programmatic_edges());
  }
  std::string key =
      fmt::format("winner on {} at {}\n{}", environment_, name_of(build_.plan.precision), group.key);
  for (const Option& option : group.options) key += "\n" + option.candidate.name;
  return key;
}

std::string StepGroups::cache_key() {
  std::string key = fmt::format("choices for a whole run, branches {}", build_.options.switches.branches);
  for (const Group& group : groups_)
    key += fmt::format("\n{} {}", digest(cache_key(group)), fmt::join(group.steps, " "));
  return key;
}

std::vector<Tactic> StepGroups::own_forms(const std::vector<int>& steps,
                                          const std::function<const Option&(int)>& option_of) {
  std::vector<Tactic> tactics(steps.size());
  parallel_if_slow(std::ssize(steps), [&](int64_t index) {
    const int step = steps[index];
    if (firsts_[step] != step) return;
    const Option& option = option_of(step);
    const auto own_candidate = std::ranges::find(candidates_[step], option.candidate.name, &Candidate::name);
    ensure(own_candidate != candidates_[step].end(), "steps with equal tuning keys have the same candidates");
    tactics[index] = step == group_of_[step]->step() ? *option.tactic : own_candidate->make();
  });
  for (size_t index = 0; index < steps.size(); ++index) {
    const int step = steps[index], first = firsts_[step];
    if (first == step) continue;
    const Tactic& pattern = tactics[std::ranges::lower_bound(steps, first) - steps.begin()];
    tactics[index] = rebound(pattern, build_.plan.steps[first], build_.plan.steps[step]);
  }
  build_.kernels->compile(pointers_to(tactics), build_.options);
  return tactics;
}

std::vector<Tactic> StepGroups::chosen_tactics() {
  std::vector<int> steps(group_of_.size());
  std::iota(steps.begin(), steps.end(), 0);
  return own_forms(steps, [&](int step) -> const Option& { return *group_of_[step]->chosen; });
}

std::vector<Tactic> StepGroups::tactics_for(const Group& group, const Option& option) {
  return own_forms(group.steps, [&](int /*step*/) -> const Option& { return option; });
}

}  // namespace outpace::cuda
