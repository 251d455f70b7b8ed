#pragma once

#include "plan/plan.h"

namespace outpace {

constexpr int64_t kMostRowsWithPrologue = 4;

// A product of a few rows takes less time than a launch. So if only such products read what a simple step
// makes, as after a decoder's norm or gate, each computes that itself and the step goes. Attention does the
// same for a bias that is made from much smaller tensors. A pointwise layer of many rows may take in a map
// that it alone reads, such as a gate over its channels.
void fuse_prologues(Plan& plan, const PlanOptions& options);

}  // namespace outpace
