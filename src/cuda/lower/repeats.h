#pragma once

#include <vector>

#include "cuda/lower/tactic.h"

// Lets the equal layers of a model be lowered once.
namespace outpace::cuda {

// For each step, the first one that differs from it only in which buffers it uses.
std::vector<int> first_alike(const Plan& plan);

// A tactic for step `from`, moved to the buffers of a step that is alike.
Tactic rebound(Tactic tactic, const Step& from, const Step& to);

}  // namespace outpace::cuda
