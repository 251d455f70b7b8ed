#pragma once

#include "cuda/driver/command.h"
#include "plan/plan.h"

namespace outpace::cuda {

// Makes each command enqueue inside an NVTX range that names the ONNX nodes of `step`. A profiler carries
// the ranges that are open while a graph is recorded over to its kernels, so replays cost nothing more.
// Does nothing in a build without NVTX's headers.
void enclose_in_ranges(Commands& commands, const Plan& plan, int step);

}  // namespace outpace::cuda
