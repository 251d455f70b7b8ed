#include "hosts/onnxruntime/gpu_memory.h"

#include <algorithm>
#include <optional>

#include "hosts/runner.h"

namespace outpace::provider {
namespace {

std::optional<int> gpu_of(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  if (api.MemoryDevice_GetDeviceType(device) != OrtMemoryInfoDeviceType_GPU ||
      api.MemoryDevice_GetVendorId(device) != kNvidia)
    return std::nullopt;
  return static_cast<int>(api.MemoryDevice_GetDeviceId(device));
}

bool can_copy(const OrtDataTransferImpl*, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
  const auto is_reached = [](const OrtMemoryDevice* device) {
    return gpu_of(device) ||
           Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
  };
  return (gpu_of(from) || gpu_of(to)) && is_reached(from) && is_reached(to);
}

OrtStatus* copy_tensors(OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream**,
                        size_t count) noexcept {
  return guarded([&] {
    const auto gpu_under = [](const OrtValue* value) {
      return gpu_of(Ort::GetEpApi().Value_GetMemoryDevice(value));
    };
    for (size_t index = 0; index < count; ++index) {
      const Ort::ConstValue source(from[index]);
      hosts::copy_with_gpu(gpu_under(from[index]).value_or(gpu_under(to[index]).value_or(0)),
                           Ort::UnownedValue(to[index]).GetTensorMutableRawData(), source.GetTensorRawData(),
                           static_cast<int64_t>(source.GetTensorSizeInBytes()));
    }
  });
}

}  // namespace

// The name is the one that onnxruntime gives to a tensor of the device type "cuda".
GpuAllocator::GpuAllocator(int gpu)
    : OrtAllocator{.version = ORT_API_VERSION},
      gpu_(gpu),
      memory_("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, gpu, OrtDeviceMemoryType_DEFAULT, 0,
              OrtDeviceAllocator) {
  Alloc = Reserve = [](OrtAllocator* self, size_t bytes) {
    return static_cast<GpuAllocator*>(self)->allocate(bytes);
  };
  Free = [](OrtAllocator* self, void* data) { static_cast<GpuAllocator*>(self)->release(data); };
  Info = [](const OrtAllocator* self) { return static_cast<const GpuAllocator*>(self)->memory(); };
}

void* GpuAllocator::allocate(size_t bytes) noexcept {
  try {
    Queue& queue = hosts::default_queue(gpu_);
    std::shared_ptr<std::byte> block = queue.allocate(std::max<int64_t>(static_cast<int64_t>(bytes), 1));
    queue.finish();  // so that any stream may use it
    const std::lock_guard lock(mutex_);
    return blocks_.emplace(block.get(), block).first->first;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void GpuAllocator::release(void* data) noexcept {
  const std::lock_guard lock(mutex_);
  blocks_.erase(data);
}

OrtDataTransferImpl* gpu_transfer() {
  static OrtDataTransferImpl transfer = {ORT_API_VERSION, [](OrtDataTransferImpl*) noexcept {}, can_copy,
                                         copy_tensors};
  return &transfer;
}

}  // namespace outpace::provider
