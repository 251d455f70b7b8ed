#include "cuda/device/workspace.h"

#include "cuda/device/log.h"

namespace outpace::cuda {
namespace {

// Moving is costly, so memory grows to `generous` if that is more and fits.
template <typename Allocate>
void grow(int64_t needed, int64_t generous, const Allocate& allocate) {
  try {
    if (generous > needed) return allocate(generous);
  } catch (const Error& error) {
    log_line("no margin: {}", error.what());
  }
  allocate(needed);
}

}  // namespace

const DeviceMemory& CudaWorkspace::memory(int64_t bytes) {
  if (memory_.at(0) != 0 && bytes <= memory_.bytes()) return memory_;
  wait_until_released();
  const int64_t held = std::exchange(memory_, {}).bytes();  // freed first, so that both need not fit
  grow(bytes, held + held / 4,
       [&](int64_t size) { memory_ = DeviceMemory(size, "the inputs, outputs and intermediate tensors"); });
  stream().fill(memory_.at(0), 0, memory_.bytes());
  stream().finish("prepare the model");
  return memory_;
}

std::byte* CudaWorkspace::pinned(int64_t bytes) {
  if (!pinned_ || bytes > pinned_bytes_) {
    grow(bytes, 2 * std::exchange(pinned_bytes_, 0), [&](int64_t size) {
      pinned_.emplace(size);
      pinned_bytes_ = size;
    });
  }
  return pinned_->at(0);
}

void CudaWorkspace::wait_until_released() const noexcept { driver().cuEventSynchronize(released_.get()); }

}  // namespace outpace::cuda
