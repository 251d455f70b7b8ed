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
  // Gives each thread of a warp the `bytes` that every lane offers, at most 32, one after another.
  void (*gather)(const void* own, int bytes, void* all);
};

using HostKernel = void (*)(const GpuThread* thread, void* const* arguments);

}  // namespace outpace::testing
