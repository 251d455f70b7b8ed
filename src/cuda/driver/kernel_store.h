#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/caches.h"
#include "base/keyed_mutex.h"
#include "cuda/driver/driver.h"

namespace outpace::cuda {

// The machine code of one source, loaded on first use. Any thread may use it.
class Kernel {
 public:
  explicit Kernel(std::string cubin) : cubin_(std::move(cubin)) {}

  const std::string& cubin() const { return cubin_; }
  // Also allows it the launch's resources.
  CUfunction function(const KernelLaunch& launch, const DeviceSpec& device);

 private:
  std::string cubin_;
  std::mutex mutex_;
  std::shared_ptr<CUmod_st> module_;
};

// The kernels that an engine's programs used most recently, for its next ones. Any thread may use it.
class KernelStore {
 public:
  std::shared_ptr<Kernel> find(const std::string& key);  // or null
  void keep(const std::string& key, std::shared_ptr<Kernel> kernel);
  KeyedMutex<std::string>& compiling() { return compiling_; }

 private:
  static constexpr size_t kMostKernels = 4096;

  std::mutex mutex_;
  KeyedMutex<std::string> compiling_;
  LruCache<std::string, std::shared_ptr<Kernel>> kernels_{kMostKernels};
};

}  // namespace outpace::cuda
