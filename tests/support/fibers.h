#pragma once

#include <cstdint>

#include "support/gpu_thread.h"

namespace outpace::testing {

// Runs the blocks one after another, with a fiber for each thread. A warp runs as far as it can before
// the next one moves, so a missing barrier shows. A barrier that some thread never reaches is an error.
void run_grid(HostKernel kernel, void* const* arguments, int64_t blocks, int threads);

}  // namespace outpace::testing
