#include "cuda/device/workspace.h"

namespace outpace::cuda {
namespace {

// Graphs must be recorded again when memory moves, so it grows by a margin.
int64_t grown(int64_t held, int64_t wanted) { return std::max(wanted, held + held / 4); }

}  // namespace

const DeviceMemory& CudaWorkspace::memory(int64_t bytes) {
  if (memory_.at(0) != 0 && bytes <= memory_.bytes()) return memory_;
  wait_until_released();
  bytes = grown(std::exchange(memory_, {}).bytes(), bytes);  // freed first, so that both need not fit
  memory_ = DeviceMemory(bytes, "the inputs, outputs and intermediate tensors");
  stream().fill(memory_.at(0), 0, bytes);
  stream().finish("prepare the model");
  return memory_;
}

std::byte* CudaWorkspace::pinned(int64_t bytes) {
  if (!pinned_ || bytes > pinned_bytes_) {
    bytes = std::max(bytes, 2 * std::exchange(pinned_bytes_, 0));  // a failure must not inflate the next try
    pinned_.emplace(bytes);
    pinned_bytes_ = bytes;
  }
  return pinned_->at(0);
}

void CudaWorkspace::wait_until_released() const noexcept { driver().cuEventSynchronize(released_.get()); }

}  // namespace outpace::cuda
