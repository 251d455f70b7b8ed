#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace outpace::cpu {

// Scratch memory for each thread, aligned to 64 bytes.
class Workspaces {
 public:
  explicit Workspaces(int threads) : threads_(threads) {}

  int threads() const { return threads_; }
  std::byte* operator[](int thread) const { return storage_.bytes() + thread * bytes_; }

  // They move, and lose their contents, if they have to grow.
  void reserve(int64_t bytes) {
    constexpr int64_t kPage = 4096;
    if (bytes <= bytes_) return;
    storage_ = Tensor(DType::u8, {threads_, round_up(bytes, kPage)});
    bytes_ = storage_.shape()[1];
  }

 private:
  int threads_;
  int64_t bytes_ = 0;
  Tensor storage_;
};

// Where one context keeps everything. The addresses of inputs and outputs change from run to run.
struct Memory {
  std::vector<std::byte*> buffers;
  Workspaces& workspaces;
  Shape bounds;  // the values of the plan's, in this run

  float* floats(const View& view) const {
    return reinterpret_cast<float*>(buffers[view.buffer]) + view.offset;
  }
};

// The leading corner of an anchor's result or operand that a run needs.
struct LiveExtents {
  Shape whole;
  std::vector<Limit> limits;  // each on one axis

  Shape in(const Memory& memory) const {
    Shape extents = whole;
    for (const Limit& limit : limits) {
      int64_t& extent = extents[limit.coordinate.terms()[0].atom->id];
      extent = std::clamp<int64_t>(memory.bounds[limit.bound], 1, extent);
    }
    return extents;
  }
};

// Every context runs its own copy of a launch, which may therefore keep state between runs.
using Launch = std::function<void(const Memory&)>;

// One piece of a step.
struct Kernel {
  std::string name;
  Launch launch;
  int64_t workspace_bytes = 0;  // for each thread
};

}  // namespace outpace::cpu
