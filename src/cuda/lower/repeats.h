#pragma once

#include <vector>

#include "cuda/lower/tactic.h"

// Lets the equal layers of a model be lowered and tuned once.
namespace outpace::cuda {

// Equal for steps that differ only in their buffers, their numbers and their direction, so that they
// are tuned once. It is the same in every process.
std::string tuning_key(const Plan& plan, const Step& step);

// For each step, the first one that differs from it only in which buffers it uses.
std::vector<int> first_alike(const Plan& plan);

// A tactic for step `from`, moved to the buffers of a step that is alike.
Tactic rebound(Tactic tactic, const Step& from, const Step& to);

}  // namespace outpace::cuda
