#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace outpace::cpu {

// Where one context keeps everything. The addresses of inputs and outputs change from run to run.
struct Memory {
  std::vector<std::byte*> buffers;
  std::vector<std::byte*> workspaces;  // one for each thread, aligned to 64 bytes

  float* floats(const View& view) const {
    return reinterpret_cast<float*>(buffers[view.buffer]) + view.offset;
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
