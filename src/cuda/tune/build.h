#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cuda/driver/device_graph.h"
#include "cuda/tune/constants.h"
#include "cuda/tune/launcher.h"
#include "plan/arena.h"

namespace outpace::cuda {

// What the stages of one build share. The GPU's context is current throughout.
struct Build {
  const Plan& plan;
  const DeviceSpec& device;
  const BuildOptions& options;
  std::shared_ptr<Kernels> kernels;
  std::unique_ptr<Launcher> launcher = std::make_unique<Launcher>();
  HostConstants constants = {};
  ProgramSummary summary = {};

  bool uses_programmatic_edges() const {
    return device.capability >= 90 && options.switches.dependent_launch;
  }
  // Of a plan whose arena is assigned.
  StepOrder order_of(const Plan& placed) const {
    return {options.switches.branches ? step_dependencies(placed) : std::vector<std::vector<int>>(),
            uses_programmatic_edges()};
  }
};

// As messages name a step, such as "step 12 (conv)".
inline std::string step_label(const Plan& plan, int step) {
  return fmt::format("step {} ({})", step, name_of(plan.steps[step].kind));
}

}  // namespace outpace::cuda
