#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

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
  std::shared_ptr<Kernel> find(const std::string& key) const;  // or null
  void keep(const std::string& key, std::shared_ptr<Kernel> kernel);

 private:
  struct Entry {
    std::shared_ptr<Kernel> kernel;
    int64_t last_use;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  int64_t uses_ = 0;
};

}  // namespace outpace::cuda
