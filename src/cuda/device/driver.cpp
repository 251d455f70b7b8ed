#include "cuda/device/driver.h"

#include <array>
#include <map>
#include <mutex>

namespace outpace::cuda {
namespace {

constexpr int kOldestVersion = 13000;
constexpr const char* kRemedy = "install NVIDIA's driver, release 580 or later, or use --device cpu";

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", meaning, name);
}

Driver start_driver() {
  const SharedLibrary library("libcuda.so.1", kRemedy);
  int version = 0;
  if (library.find<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version) != CUDA_SUCCESS) {
    fail(ErrorKind::device, "{} is not a working driver; {}", library.path(), kRemedy);
  }
  if (version < kOldestVersion) {
    fail(ErrorKind::device, "the driver supports CUDA {}.{}, but Outpace needs 13.0; {}", version / 1000,
         version % 1000 / 10, kRemedy);
  }
  Driver api{library, version};
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorKind::device, "{}; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu",
         describe(api, result));
  }
  return api;
}

CUdevice device_at(int ordinal) {
  const int count = count_gpus();
  if (ordinal < 0 || ordinal >= count) {
    fail(ErrorKind::device, "there is no GPU cuda:{}, as this machine shows {}; `outpace env` lists them",
         ordinal, count);
  }
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "open the GPU");
  return device;
}

int attribute_of(int ordinal, CUdevice_attribute which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device_at(ordinal)), "query the GPU");
  return value;
}

}  // namespace

const Driver& driver() {
  // Never destroyed, because handles in other static objects may outlive it.
  static const Driver* const api = [] {
    try {
      return new Driver(start_driver());
    } catch (const Error& error) {
      fail(ErrorKind::device, "no NVIDIA GPU can be used: {}", error.what());
    }
  }();
  return *api;
}

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) fail(ErrorKind::device, "cannot {}: {}", action, describe(driver(), result));
}

void check_or_refuse(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) throw Refusal(fmt::format("cannot {}: {}", action, describe(driver(), result)));
}

int count_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

DeviceSpec read_spec(int ordinal) {
  const CUdevice device = device_at(ordinal);
  const auto attribute = [&](CUdevice_attribute which) { return attribute_of(ordinal, which); };
  std::array<char, 256> name = {};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device), "query the GPU");
  DeviceSpec spec;
  spec.name = name.data();
  spec.capability = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  spec.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  spec.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  return spec;
}

Clocks read_clocks(int ordinal) {
  return {.core_hertz = 1e3 * attribute_of(ordinal, CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          .memory_hertz = 1e3 * attribute_of(ordinal, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
          .bus_bits = attribute_of(ordinal, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)};
}

int64_t memory_bytes(int ordinal) {
  size_t bytes = 0;
  check(driver().cuDeviceTotalMem(&bytes, device_at(ordinal)), "query the GPU");
  return static_cast<int64_t>(bytes);
}

CUcontext primary_context(int ordinal) {
  static std::mutex mutex;
  static std::map<int, CUcontext> contexts;
  const std::lock_guard lock(mutex);
  if (!contexts.contains(ordinal)) {
    CUcontext context = nullptr;
    check(driver().cuDevicePrimaryCtxRetain(&context, device_at(ordinal)), "start using the GPU");
    contexts[ordinal] = context;
  }
  return contexts[ordinal];
}

ContextScope::ContextScope(CUcontext context) { check(driver().cuCtxPushCurrent(context), "use the GPU"); }

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().cuCtxGetCurrent(&context), "use the GPU");
  return context;
}

}  // namespace outpace::cuda
