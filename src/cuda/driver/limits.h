#pragma once

#include "cuda/lower/tactic.h"
#include "plan/backend.h"

namespace outpace::cuda {

struct Clocks {
  double core_hertz = 0, memory_hertz = 0;  // at most
  int bus_bits = 0;
};

DeviceLimits limits_of(const DeviceSpec& device, const Clocks& clocks, Precision precision);

}  // namespace outpace::cuda
