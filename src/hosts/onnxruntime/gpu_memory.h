#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "hosts/onnxruntime/ort.h"

namespace outpace::provider {

constexpr uint32_t kNvidia = 0x10DE;  // its number as a PCI vendor

// The memory of onnxruntime's tensors on a GPU. Every use of it is complete when its call returns.
class GpuAllocator : public OrtAllocator {
 public:
  explicit GpuAllocator(int gpu);

  const OrtMemoryInfo* memory() const { return memory_; }

 private:
  void* allocate(size_t bytes) noexcept;  // null if it cannot
  void release(void* data) noexcept;

  int gpu_;
  Ort::MemoryInfo memory_;
  std::mutex mutex_;
  std::map<void*, std::shared_ptr<std::byte>> blocks_;
};

// Copies tensors to, from and among GPUs. It lives for ever.
OrtDataTransferImpl* gpu_transfer();

}  // namespace outpace::provider
