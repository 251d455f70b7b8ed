#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cuda/lower/tactic.h"
#include "plan/backend.h"

// Builds with the caller's choice of candidates, so that each tactic can be tested.
namespace outpace::cuda {

// What the back end gives to propose() for this GPU.
DeviceSpec device_spec(int ordinal);

struct ForcedBuild {
  std::unique_ptr<Program> program;  // null if the driver or a library declined
  std::string refusal;
};

// Step `i` uses the candidate called `names[i]`; steps with an empty name or none are chosen as usual.
// A kernel that does not compile, or a fault, is an Error and not a refusal.
ForcedBuild build_forced(int ordinal, Plan plan, const std::vector<std::string>& names,
                         const BuildOptions& options);

// Compiles every candidate of every step into `options.cache` on all cores, which makes a series of
// forced builds quick. It needs no GPU, and leaves failures for those builds to report.
void compile_candidates(const Plan& plan, const DeviceSpec& device, const BuildOptions& options);

}  // namespace outpace::cuda
