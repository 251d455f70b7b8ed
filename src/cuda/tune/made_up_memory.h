#pragma once

#include <map>

#include "cuda/driver/kernels.h"
#include "cuda/driver/resources.h"

// The memory on which tactics are tried.
namespace outpace::cuda {

// Tensor cores run faster on zeros, so floating values are never zero. Others are zero or one.
class Noise {
 public:
  // The stream reads from this object until it has finished.
  void fill(const Plan& plan, BufferId buffer, CUdeviceptr start, const Stream& stream);

 private:
  std::map<DType, Tensor> tensors_;
};

// Where scratch buffer `index` starts or, for one past the last, how much they all take.
int64_t scratch_before(const Tactic& tactic, size_t index);

int64_t most_scratch_bytes(const Tactics& tactics);
int64_t most_counter_bytes(const Tactics& tactics);

}  // namespace outpace::cuda
