#include "cuda/runtime/workspace.h"

#include "cuda/driver/log.h"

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
  bytes = std::max(bytes, kept_bytes_);
  const bool shrinks = high_water_.is_excessive(memory_.bytes(), bytes);
  if (memory_.at(0) != 0 && bytes <= memory_.bytes() && !shrinks) return memory_;
  wait_until_released();
  if (shrinks) pinned_.reset();
  const int64_t held = std::exchange(memory_, {}).bytes();  // freed first, so that both need not fit
  grow(bytes, shrinks ? 2 * bytes : held + held / 4,
       [&](int64_t size) { memory_ = DeviceMemory(size, "the inputs, outputs and intermediate tensors"); });
  stream().fill(memory_.at(0), 0, memory_.bytes());
  stream().finish("prepare the model");
  return memory_;
}

std::byte* CudaWorkspace::pinned(int64_t bytes) {
  if (!pinned_ || bytes > pinned_bytes_) {
    grow(bytes, pinned_ ? 2 * std::exchange(pinned_bytes_, 0) : 0, [&](int64_t size) {
      pinned_.emplace(size);
      pinned_bytes_ = size;
    });
  }
  return pinned_->at(0);
}

// With unified addressing, a kernel reaches pinned memory at the host's address. Pinning is slow, so records
// share pages.
std::shared_ptr<FaultRecord> CudaWorkspace::make_fault_record(const Plan& plan) {
  constexpr int64_t kPageBytes = 16 << 10, kWidestAccess = 64;
  const int64_t bytes = round_up(FaultRecord::bytes_for(plan), kWidestAccess);
  if (bytes == 0) return nullptr;
  if (bytes > fault_page_left_) {
    fault_page_ = std::make_shared<PinnedMemory>(std::max(bytes, kPageBytes));
    fault_page_left_ = std::max(bytes, kPageBytes);
  }
  fault_page_left_ -= bytes;
  return std::make_shared<FaultRecord>(
      plan, std::shared_ptr<std::byte>(fault_page_, fault_page_->at(fault_page_left_)),
      [released = released_] { driver().cuEventSynchronize(released.get()); });
}

void CudaWorkspace::wait_until_released() const noexcept { driver().cuEventSynchronize(released_.get()); }

}  // namespace outpace::cuda
