#pragma once

#include <string>

#include "cuda/lower/tactic.h"

namespace outpace::testing {

// Compiles the kernel for the device. Returns why it does not compile or could not be launched there, or
// nothing.
std::string misfit(const cuda::KernelLaunch& kernel, const cuda::DeviceSpec& device);

// Of each thread, in local memory.
int64_t spilled_bytes(const cuda::KernelLaunch& kernel, const cuda::DeviceSpec& device);

}  // namespace outpace::testing
