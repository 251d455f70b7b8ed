#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cuda/tune/build.h"

namespace outpace::cuda {

// A candidate of a group's first step, and what is known of it.
struct Option {
  Candidate candidate;
  std::optional<Tactic> tactic;
  std::string refusal;
};

using Options = std::vector<Option*>;

Tactics tactics_of(const Options& options);

// Steps with one tuning key. The first stands for them all.
struct Group {
  std::string key;
  std::vector<int> steps;
  std::vector<Option> options;  // in untuned_order
  Options preferred;            // taken without a trial, if workable
  Option* chosen = nullptr;
  Options runners_up;           // of its trial
  bool lost_an_option = false;  // to a failure that may pass, such as a broken library
  bool is_measured = false;     // by a full trial, now or in an earlier build

  int step() const { return steps.front(); }

  // Those that are not refused.
  Options open_options(const std::function<bool(const Candidate&)>& wanted);
  Options named(const std::string& name);
  Options contenders();  // without last resorts
  Options remaining();
};

// A plan's steps, in groups that each get one choice.
class StepGroups {
 public:
  explicit StepGroups(Build& build);

  auto begin() { return groups_.begin(); }
  auto end() { return groups_.end(); }
  size_t size() const { return groups_.size(); }

  // Makes their tactics and compiles them, all in parallel.
  void realize(const Options& options);
  // Asks the driver and the libraries whether they accept a realized option, without running it.
  bool is_workable(Group& group, Option& option);

  void note(const Group& group, const std::string& text);
  std::string cache_key(const Group& group);  // of its winner and runners-up, a line each
  std::string cache_key();                    // of the choices that suit the whole run, a line for each group

  // Each step's own form of its group's choice, compiled.
  std::vector<Tactic> chosen_tactics();
  // The same for one group's steps and any of its options, which must be realized.
  std::vector<Tactic> tactics_for(const Group& group, const Option& option);

 private:
  // `steps` are ascending, and whole groups.
  std::vector<Tactic> own_forms(const std::vector<int>& steps,
                                const std::function<const Option&(int)>& option_of);

  Build& build_;
  std::vector<int> firsts_;                         // by step: the step that is lowered in its place
  std::vector<std::vector<Candidate>> candidates_;  // by step, for those that are lowered
  std::deque<Group> groups_;
  std::vector<Group*> group_of_;  // by step
  std::string environment_;
  DeviceMemory placeholder_;
  std::set<std::string> noted_failures_;
};

}  // namespace outpace::cuda
