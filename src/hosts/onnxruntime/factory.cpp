// What onnxruntime finds when liboutpace is registered as an execution provider's library.
#include <deque>
#include <span>

#include "cuda/runtime/backend.h"
#include "hosts/onnxruntime/gpu_memory.h"
#include "hosts/onnxruntime/session_provider.h"

namespace outpace::provider {
namespace {

constexpr const char* kDeviceKey = "device";  // in a device's metadata: "cpu" or "cuda:N"

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{.ort_version_supported = ORT_API_VERSION} {
    GetName = [](const OrtEpFactory*) noexcept { return kName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Outpace"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return outpace_version(); };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, size_t found_count,
                             OrtEpDevice** devices, size_t room, size_t* count) noexcept {
      return guarded([&] {
        *count = static_cast<Factory*>(self)->list_devices({found, found_count}, {devices, room});
      });
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const* metadata,
                  size_t, const OrtSessionOptions* settings, const OrtLogger* logger,
                  OrtEp** provider) noexcept {
      return guarded([&] {
        const char* device = Ort::ConstKeyValuePairs(metadata[0]).GetValue(kDeviceKey);
        *provider = new SessionProvider(parse_device(device), settings, logger);
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<SessionProvider*>(provider);
    };
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept {
      return guarded([&] {
        *allocator = &static_cast<Factory*>(self)->allocators_.at(Ort::ConstMemoryInfo(memory).GetDeviceId());
      });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = static_cast<Factory*>(self)->allocators_.empty() ? nullptr : gpu_transfer();
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };

    // onnxruntime's own search misses the GPUs of some machines, so we ask CUDA.
    for (int gpu = 0; gpu < cuda::device_count(); ++gpu) {
      allocators_.emplace_back(gpu);
      Ort::ThrowOnError(Ort::GetEpApi().CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidia, gpu,
                                                             "NVIDIA", nullptr, &gpus_.emplace_back()));
    }
  }

 private:
  // A session that only names the provider gets the first.
  size_t list_devices(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> devices) {
    size_t count = 0;
    for (; count < gpus_.size() && count + 1 < devices.size(); ++count) {
      devices[count] = device_for(gpus_[count], fmt::format("cuda:{}", count), count);
      Ort::ThrowOnError(
          Ort::GetEpApi().EpDevice_AddAllocatorInfo(devices[count], allocators_[count].memory()));
    }
    for (const OrtHardwareDevice* hardware : found) {
      if (Ort::ConstHardwareDevice(hardware).Type() != OrtHardwareDeviceType_CPU) continue;
      devices[count] = device_for(hardware, "cpu", count);
      return count + 1;
    }
    return count;
  }

  OrtEpDevice* device_for(const OrtHardwareDevice* hardware, const std::string& name, size_t number) {
    Ort::ConstHardwareDevice device(hardware);
    Ort::KeyValuePairs metadata, options;
    metadata.Add(kDeviceKey, name.c_str());
    options.Add("device_id", std::to_string(number).c_str());
    return Ort::EpDevice(*this, device, metadata.GetConst(), options.GetConst()).release();
  }

  std::vector<OrtHardwareDevice*> gpus_;
  std::deque<GpuAllocator> allocators_;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                        OrtEpFactory** factories, size_t, size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    const std::string message =
        fmt::format("this build of Outpace needs onnxruntime 1.{} or later.", ORT_API_VERSION);
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  return guarded([&] {
    static Factory& factory = *new Factory();  // tensors of its allocators may outlive a registration
    factories[0] = &factory;
    *count = 1;
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory*) { return nullptr; }
// NOLINTEND(readability-identifier-naming)

}  // namespace outpace::provider
