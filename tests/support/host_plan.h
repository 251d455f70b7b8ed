#pragma once

#include <vector>

#include "plan/plan.h"

namespace outpace::testing {

// Runs any device's plan on the host, with its real strides, storage types and arena offsets, in
// memory that starts as NaN. Steps run in the latest order that their dependencies allow, so a missing
// dependency shows. An access outside a buffer is an error.
std::vector<Tensor> run_on_host(Plan plan, const std::vector<Tensor>& inputs);

}  // namespace outpace::testing
