#include "cuda/driver/driver.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "cuda/driver/trouble.h"

namespace outpace::cuda {
namespace {

constexpr int kOldestVersion = 13000;
constexpr const char* kRemedy = "install NVIDIA's driver, release 580 or later, or use --device cpu";

constexpr const char* kNoGpu = "no NVIDIA GPU can be used";

// After these, the driver fails every call of the process.
bool is_fatal(CUresult result) {
  constexpr std::array kFatal = {
      CUDA_ERROR_ILLEGAL_ADDRESS,       CUDA_ERROR_LAUNCH_TIMEOUT,      CUDA_ERROR_ASSERT,
      CUDA_ERROR_HARDWARE_STACK_ERROR,  CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_MISALIGNED_ADDRESS,
      CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC,          CUDA_ERROR_LAUNCH_FAILED,
      CUDA_ERROR_ECC_UNCORRECTABLE,     CUDA_ERROR_CONTAINED,           CUDA_ERROR_EXTERNAL_DEVICE,
      CUDA_ERROR_MPS_CLIENT_TERMINATED};
  return std::ranges::count(kFatal, result) > 0;
}

std::string_view remedy_for(CUresult result) {
  if (is_fatal(result)) return "; this process cannot use the GPU again, so restart it";
  // Every call follows cuInit, so only a fork leads here.
  if (result != CUDA_ERROR_NOT_INITIALIZED) return "";
  return "; CUDA does not work in the child of a process that had used it, so fork earlier, or use "
         "multiprocessing's start method 'spawn'";
}

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}{}", static_cast<int>(result), remedy_for(result));
  }
  return fmt::format("{} ({}){}", meaning, name, remedy_for(result));
}

// The machine has no GPU to offer, which is no fault.
class NoGpu : public Error {
 public:
  explicit NoGpu(std::string_view reason) : Error(ErrorKind::device, fmt::format("{}: {}", kNoGpu, reason)) {}
};

SharedLibrary open_driver() {
  try {
    return {kDriverLibraryName, kRemedy};
  } catch (const Error& error) {
    throw NoGpu(error.what());
  }
}

Driver start_driver() {
  const SharedLibrary library = open_driver();
  int version = 0;
  if (library.find<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version) != CUDA_SUCCESS)
    throw NoGpu(fmt::format("{} is not a working driver; {}", library.path(), kRemedy));
  if (version < kOldestVersion) {
    fail(ErrorKind::device, "{}: the driver supports CUDA {}.{}, but Outpace needs 13.0; {}", kNoGpu,
         version / 1000, version % 1000 / 10, kRemedy);
  }
  Driver api{library, version};
  const CUresult result = api.cuInit(0);
  if (result == CUDA_SUCCESS) return api;
  const std::string reason =
      describe(api, result) + "; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu";
  if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) throw NoGpu(reason);
  fail(ErrorKind::device, "{}: {}", kNoGpu, reason);
}

std::string describe_lack(std::string_view lack) {
  size_t available = 0, total = 0;
  const bool known = driver().cuMemGetInfo(&available, &total) == CUDA_SUCCESS;
  return fmt::format(
      "out of GPU memory: {}{}; use a smaller batch or --precision fp16, or stop other programs on this GPU",
      lack, known ? fmt::format(", and {} of {} MiB are free", available >> 20, total >> 20) : "");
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
  static const Driver* const api = new Driver(start_driver());
  return *api;
}

std::string driver_trouble() {
  try {
    count_gpus();
    return "";
  } catch (const NoGpu&) {
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

OutOfMemory::OutOfMemory(std::string_view lack) : Error(ErrorKind::device, describe_lack(lack)) {}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(fmt::format("the driver cannot {}", action));
  if (result != CUDA_SUCCESS) fail(ErrorKind::device, "cannot {}: {}", action, describe(driver(), result));
}

void check_or_refuse(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY || is_fatal(result)) check(result, action);
  throw Refusal(fmt::format("cannot {}: {}", action, describe(driver(), result)));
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

ContextScope::ContextScope(CUcontext context) {
  check(driver().cuCtxPushCurrent(context), "use the GPU");
  driver().cuThreadExchangeStreamCaptureMode(&other_mode_);
}

ContextScope::~ContextScope() {
  driver().cuThreadExchangeStreamCaptureMode(&other_mode_);
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().cuCtxGetCurrent(&context), "use the GPU");
  return context;
}

}  // namespace outpace::cuda
