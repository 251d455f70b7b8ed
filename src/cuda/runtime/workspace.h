#pragma once

#include <memory>
#include <optional>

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

  // Each moves, and loses its contents, if it has to grow.
  const DeviceMemory& memory(int64_t bytes);
  std::byte* pinned(int64_t bytes);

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
  std::optional<PinnedMemory> pinned_;
  int64_t pinned_bytes_ = 0;
  std::shared_ptr<PinnedMemory> fault_page_;  // the records on it keep it
  int64_t fault_page_left_ = 0;
};

}  // namespace outpace::cuda
