#pragma once

#include <vector>

#include "cuda/tune/step_groups.h"

namespace outpace::cuda {

// Tries each group's runners-up in the whole run, and keeps those that shorten it. A step's own trial cannot
// show how it overlaps its neighbours, nor what they leave in the cache. `tactics` are those of the groups'
// choices, by step, and change with them. No new trial starts after two seconds.
void refine_choices(Build& build, StepGroups& groups, std::vector<Tactic>& tactics);

}  // namespace outpace::cuda
