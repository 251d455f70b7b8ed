#pragma once

#include "cuda/lower/schedule.h"
#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {

// Adds the launches that run a Region with simplified loops.
void add_region(TacticWriter& tactic, const Region& region, const Schedule& schedule,
                const DeviceSpec& device);

// The same for any Region, on the best-guess schedule.
void add_region(TacticWriter& tactic, const Region& region, const DeviceSpec& device);

}  // namespace outpace::cuda
