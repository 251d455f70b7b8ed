#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

#include "cuda/driver/driver.h"

// Memory, streams and events of the current context. Copies share what they own.
namespace outpace::cuda {

constexpr int64_t kAllocationAlignment = 256;

// Places the pieces of one allocation.
class Layout {
 public:
  int64_t add(int64_t bytes) { return std::exchange(bytes_, bytes_ + round_up(bytes, kAllocationAlignment)); }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// Padded at its end, so that a vector load of the last elements stays inside.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(int64_t bytes, std::string_view purpose);  // `purpose` is named if memory runs out

  CUdeviceptr at(int64_t offset) const { return reinterpret_cast<CUdeviceptr>(memory_.get()) + offset; }
  int64_t bytes() const { return bytes_; }
  DeviceMemory part(int64_t offset, int64_t bytes) const;  // keeps the whole alive

 private:
  std::shared_ptr<void> memory_;
  int64_t bytes_ = 0;
};

class PinnedMemory {
 public:
  explicit PinnedMemory(int64_t bytes);
  std::byte* at(int64_t offset) const { return static_cast<std::byte*>(memory_.get()) + offset; }

 private:
  std::shared_ptr<void> memory_;
};

class Event {
 public:
  enum class Use : uint8_t { timing, ordering };
  Event() : Event(Use::timing) {}
  explicit Event(Use use);

  CUevent get() const { return event_.get(); }
  double milliseconds_since(const Event& earlier) const;

 private:
  std::shared_ptr<CUevent_st> event_;
};

// It never waits for the default stream, so other users of the GPU in this process do not hold it up.
class Stream {
 public:
  Stream();
  explicit Stream(CUstream borrowed);

  // The handle of the per-thread default stream names another stream in each thread. Threads other than the
  // one that gave it get the legacy default stream, whose work is ordered with that of all those streams.
  CUstream get() const { return is_another_threads() ? CU_STREAM_LEGACY : stream_.get(); }
  bool is_another_threads() const;
  CUstreamCaptureStatus capture_status() const;
  void record(const Event& event) const;
  void wait_for(const Event& event) const;
  void upload(CUdeviceptr to, const void* from, int64_t bytes) const;
  void download(void* to, CUdeviceptr from, int64_t bytes) const;
  void copy(CUdeviceptr to, CUdeviceptr from, int64_t bytes) const;
  void fill(CUdeviceptr to, uint8_t value, int64_t bytes) const;
  // Waits for all of its work. A fault surfaces here, as "cannot <action>".
  void finish(std::string_view action) const;

 private:
  std::shared_ptr<CUstream_st> stream_;
  uint64_t thread_ = 0;  // whose per-thread default stream it is, if it is one
};

// Memory that is taken and released in a stream's order, and kept for the next taker. Where the driver has no
// pools, as on some virtual GPUs, a release waits for the stream.
class MemoryPool {
 public:
  explicit MemoryPool(int ordinal);
  std::shared_ptr<std::byte> allocate(int64_t bytes, const Stream& stream) const;

 private:
  std::shared_ptr<CUmemPoolHandle_st> pool_;
};

}  // namespace outpace::cuda
