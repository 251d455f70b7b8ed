#pragma once

#include "cuda/lower/tactic.h"
#include "engine/pipeline.h"

namespace outpace::testing {

inline PlanTarget h100_target(Precision precision) {
  return {cuda::plan_options_for(cuda::DeviceSpec::h100(), precision), true};
}

}  // namespace outpace::testing
