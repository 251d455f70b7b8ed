#pragma once

#include "plan/plan.h"

namespace outpace {

// A product of a few rows takes less time than a launch. So if only such products read what a simple step
// makes, as after a decoder's norm or gate, each computes that itself and the step goes. Attention does the
// same for a bias that is made from much smaller tensors.
void fuse_prologues(Plan& plan, int64_t most_flops);

}  // namespace outpace
