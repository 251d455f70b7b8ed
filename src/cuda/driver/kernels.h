#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/driver/kernel_store.h"
#include "plan/backend.h"

namespace outpace::cuda {

using Tactics = std::vector<const Tactic*>;

Tactics pointers_to(const std::vector<Tactic>& tactics);

const std::string& headers_digest();

// The machine code of our kernels for one program, each source compiled and loaded once.
class Kernels {
 public:
  using Cubins = std::map<std::string, std::string>;

  // NVRTC is not even loaded for sources that `saved` or the store covers.
  Kernels(DeviceSpec device, const Cubins& saved, KernelStore& store);

  // Compiles what is new, in parallel and through the disk cache. It needs no GPU.
  void compile(const Tactics& tactics, const BuildOptions& options);
  // Loads a compiled kernel and allows it the launch's resources. Fails if its source did not compile.
  // Safe to call from any thread.
  CUfunction function(const KernelLaunch& launch) const;
  // Drops the other kernels, and adds these to the store. To save memory, each source becomes its key.
  void settle_on(std::vector<Tactic>& tactics);

  std::map<std::string, std::string_view> cubins() const;
  int compiled_count() const { return compiled_count_; }

 private:
  std::string key_of(const std::string& source) const;
  std::map<std::string, const std::string*> sources_of(const Tactics& tactics) const;

  DeviceSpec device_;
  KernelStore& store_;
  std::map<std::string, std::shared_ptr<Kernel>> kernels_;
  std::map<std::string, Error> failures_;
  int compiled_count_ = 0;
};

}  // namespace outpace::cuda
