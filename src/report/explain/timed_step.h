#pragma once

#include <string>
#include <vector>

#include "measure/step_profile.h"
#include "report/explain/model_nodes.h"

namespace outpace {

enum class Bound : uint8_t { compute, memory, launch };

std::string_view name_of(Bound bound);

// A step of a plan, or a layer of another engine's profile.
struct TimedStep {
  std::string kind, kernel, precision, shapes;
  std::vector<int> nodes;  // into the model's nodes
  int main_node = -1;
  std::string name, op, module;  // of its main node
  double ms = 0, limit_ms = 0;   // its part of a run, and the least that the device allows for its work
  int64_t flops = 0, bytes = 0;
  Bound bound = Bound::launch;

  double excess_ms() const { return ms > limit_ms ? ms - limit_ms : 0; }
};

// Keeps those of `origins` that run, and names the step after the main one. Nodes with little of its work are
// passed over. A step that is no anchor can still hold a part of one, such as its bias.
void attribute(TimedStep& step, const std::vector<int>& origins, const std::vector<ModelNode>& nodes,
               bool may_be_anchor);

// Only the FLOPs of convolutions and products count against the device's peak.
void set_limit(TimedStep& step, bool is_anchor, const DeviceLimits& limits);

// Without times or kernels.
std::vector<TimedStep> planned_steps(const Plan& plan, const std::vector<ModelNode>& nodes,
                                     const DeviceLimits& limits, bool has_tensor_cores);

// Steps are timed one after another, but overlap in a real run. So their times are scaled to add up to
// `run_ms`, and the sum before that is returned.
double set_times(std::vector<TimedStep>& steps, const std::vector<StepProfile>& profiles, double run_ms);

// Equal for steps that do the same work on the same shapes.
std::string signature_of(const TimedStep& step);

struct Rollup {
  std::string name;
  double ms = 0;
  int steps = 0;
};

// Both are slowest first. Modules are cut to their first `depth` names.
std::vector<Rollup> time_by_op(const std::vector<TimedStep>& steps);
std::vector<Rollup> time_by_module(const std::vector<TimedStep>& steps, int depth);

// The least depth that tells a handful of modules apart.
int telling_depth(const std::vector<TimedStep>& steps);

}  // namespace outpace
