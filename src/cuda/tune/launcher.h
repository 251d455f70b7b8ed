#pragma once

#include <memory>

#include "cuda/driver/command.h"
#include "cuda/driver/kernels.h"
#include "cuda/driver/resources.h"
#include "cuda/libraries/cublas_matmul.h"
#include "cuda/libraries/cudnn_conv.h"

namespace outpace::cuda {

// Makes commands from tactics. It holds the libraries' handles, made when first needed, so it and its
// commands belong to one thread at a time.
class Launcher {
 public:
  // The tactic's kernels must be compiled. Nothing is read or written at the addresses yet.
  Commands commands_for(const Tactic& tactic, const Kernels& kernels, const Locator& locate);
  // Where its commands run. cuDNN remembers the last stream it was given, so that must outlive it.
  const Stream& stream() const { return stream_; }

 private:
  Stream stream_;
  CudnnConvolutions cudnn_;
  CublasProducts cublas_;
};

// Every address that a tactic's launches use.
std::vector<Address> addresses_of(const Tactic& tactic);

}  // namespace outpace::cuda
