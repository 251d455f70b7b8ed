#pragma once

#include <vector>

#include "cuda/driver/command.h"
#include "cuda/driver/resources.h"

namespace outpace::cuda {

// The milliseconds that each step adds to a serial run of them all: medians of up to `runs` runs.
std::vector<double> measure_steps(const Stream& stream, const std::vector<Commands>& steps, bool programmatic,
                                  int runs);

}  // namespace outpace::cuda
