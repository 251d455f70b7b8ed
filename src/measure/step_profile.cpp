#include "measure/step_profile.h"

#include "base/error.h"

namespace outpace {
namespace {

double per_microsecond(int64_t amount, double microseconds) {
  return microseconds > 0 ? static_cast<double>(amount) / microseconds : 0;
}

StepProfile describe(const Plan& plan, const Step& step) {
  StepProfile profile{.kind = step.kind, .flops = step.flops, .bytes = step.bytes};
  for (const View& operand : step.operands) profile.operand_shapes.push_back(operand.shape);
  const Shape& loops = step.region.extents;
  profile.result_shape.assign(loops.begin(), loops.end() - step.region.reduced);
  profile.reduced_shape.assign(loops.end() - step.region.reduced, loops.end());
  for (const int origin : step.origins) profile.origins.push_back(plan.origins[origin].name);
  return profile;
}

}  // namespace

double StepProfile::tflops_per_second() const { return per_microsecond(flops, microseconds) / 1e6; }

double StepProfile::gigabytes_per_second() const { return per_microsecond(bytes, microseconds) / 1e3; }

std::vector<StepProfile> profile_steps(const RecordedRun& run, Timer& timer, int runs) {
  const Plan& plan = run.plan();
  const std::vector<std::string>& tactics = run.summary().tactics;
  const std::vector<double> milliseconds = timer.time_steps(runs);
  ensure(milliseconds.size() == plan.steps.size() && tactics.size() == plan.steps.size(),
         "every step has a time and a tactic");
  std::vector<StepProfile> profiles;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    StepProfile& profile = profiles.emplace_back(describe(plan, plan.steps[i]));
    profile.tactic = tactics[i];
    profile.microseconds = milliseconds[i] * 1e3;
  }
  return profiles;
}

}  // namespace outpace
