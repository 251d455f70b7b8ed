#pragma once

#include <atomic>

#include "plan/backend.h"

namespace outpace {

// Totals over the programs that an engine has built.
struct BuildCounters {
  std::atomic<int64_t> plans_built = 0, kernels_compiled = 0, steps_tuned = 0, weight_bytes_prepared = 0;

  void add(const ProgramSummary& summary) {
    ++plans_built;
    kernels_compiled += summary.kernels_compiled;
    steps_tuned += summary.steps_tuned;
    weight_bytes_prepared += summary.weight_bytes_prepared;
  }
};

}  // namespace outpace
