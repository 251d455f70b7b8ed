#pragma once

#include "cuda/driver/kernel_store.h"
#include "cuda/runtime/weight_store.h"

namespace outpace::cuda {

// A GPU as one engine uses it, with what the engine's programs share.
struct Gpu {
  int ordinal = 0;
  DeviceSpec device;
  KernelStore kernels;
  WeightStore weights;
};

}  // namespace outpace::cuda
