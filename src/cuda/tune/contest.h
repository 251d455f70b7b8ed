#pragma once

#include <vector>

#include "cuda/tune/step_groups.h"

namespace outpace::cuda {

// Chooses for each of `open` by trials, and caches the winners. A group whose trial does not fit the GPU's
// memory is left without a choice.
void hold_contests(Build& build, StepGroups& groups, const std::vector<Group*>& open);

}  // namespace outpace::cuda
