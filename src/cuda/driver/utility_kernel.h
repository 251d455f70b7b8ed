#pragma once

#include "cuda/driver/driver.h"

namespace outpace::cuda {

// The function `name` of cuda/kernels/<name>.cuh, which belongs to no plan, in the current context. It is
// compiled on first use, and kept for the rest of the process.
CUfunction utility_kernel(const std::string& name);

// Each of its `rows` of blocks loops over up to `count` items.
void launch_utility_kernel(const std::string& name, int64_t count, int rows, std::vector<void*> arguments,
                           CUstream stream);

}  // namespace outpace::cuda
