#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cuda/lower/tactic.h"
#include "support/gpu_thread.h"

namespace outpace::testing {

// Generated kernels, compiled as one unit by the host compiler and loaded. A misaligned access, or an
// index outside a local array, stops the program with an illegal instruction.
class KernelLibrary {
 public:
  explicit KernelLibrary(const std::vector<const cuda::KernelLaunch*>& launches);

  HostKernel find(const cuda::KernelLaunch& launch) const;

 private:
  std::map<std::string, size_t> numbers_;  // by source
  std::shared_ptr<void> handle_;
};

}  // namespace outpace::testing
