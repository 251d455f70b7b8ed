#pragma once

#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// The one way to carry out a scan, sort, scatter, suppression, transform, recurrent layer or custom call, so
// these are never tuned. Their kernels' source depends on no size.
Candidate propose_routine(const Plan& plan, const Step& step, const DeviceSpec& device);

}  // namespace outpace::cuda
