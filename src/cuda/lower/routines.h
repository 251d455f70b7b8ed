#pragma once

#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// The one way to carry out a scan, sort, scatter, suppression or custom call, so these are never tuned.
// Their kernels' source depends on no size.
Candidate propose_routine(const Plan& plan, const Step& step, const DeviceSpec& device);

// The weights must fit the registers of one cluster. With more products in a step, tensor cores are faster.
constexpr RecurrenceLimits kRecurrencesInClusters = {.units = 256, .products = 1 << 26};

}  // namespace outpace::cuda
