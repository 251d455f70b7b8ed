#pragma once

#include <memory>
#include <optional>

#include "base/high_water.h"
#include "cuda/tune/launcher.h"
#include "plan/fault_record.h"

namespace outpace::cuda {

// The stream, library handles and memory of contexts that are used one after another. The GPU's context must
// be current.
class CudaWorkspace {
 public:
  explicit CudaWorkspace(std::unique_ptr<Launcher> launcher) : launcher_(std::move(launcher)) {}

  Launcher& launcher() const { return *launcher_; }
  const Stream& stream() const { return launcher_->stream(); }

  // Each moves, and loses its contents, if it grows or shrinks.
  const DeviceMemory& memory(int64_t bytes);
  std::byte* pinned(int64_t bytes);
  void keep_at_least(int64_t bytes) { kept_bytes_ = std::max(kept_bytes_, bytes); }

  // Null for a plan without checks.
  std::shared_ptr<FaultRecord> make_fault_record(const Plan& plan);

  // Work on a caller's stream lies between `acquire` and `release`, which order it after the last such work.
  void acquire(const Stream& stream) const { stream.wait_for(released_); }
  void release(const Stream& stream) const { stream.record(released_); }
  void wait_until_released() const noexcept;

 private:
  std::unique_ptr<Launcher> launcher_;
  Event released_{Event::Use::ordering};
  DeviceMemory memory_;
  HighWater high_water_;
  int64_t kept_bytes_ = 0;
  std::optional<PinnedMemory> pinned_;
  int64_t pinned_bytes_ = 0;
  std::shared_ptr<PinnedMemory> fault_page_;  // the records on it keep it
  int64_t fault_page_left_ = 0;
};

}  // namespace outpace::cuda
