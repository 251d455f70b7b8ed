#pragma once

namespace outpace::testing {

// What a kernel that runs on the host knows of the thread that it is in. It includes nothing, because
// it is also compiled at test time.
struct GpuThread {
  struct Coordinate {
    unsigned x;
  };
  Coordinate thread, block, blocks;
  void (*synchronize)();
  unsigned long long (*shuffle)(unsigned long long bits, int lane_mask);
};

using HostKernel = void (*)(const GpuThread* thread, void* const* arguments);

}  // namespace outpace::testing
