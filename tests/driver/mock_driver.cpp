// A libcuda.so.1 for machines without a GPU. It keeps account of memory, recordings, forks and the order of
// streams as the real one does, and fails on request. It computes nothing: whatever is read back is zero.
#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace {

constexpr size_t kMemoryBytes = size_t{1} << 30;
constexpr CUdeviceptr kFirstAddress = CUdeviceptr{1} << 60;  // no host pointer is so large

struct Failure {
  int calls_before;
  CUresult result;
};

struct Recording {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  CUgraphNode tail = nullptr;
};

std::mutex mutex;
pid_t owner = 0;
uintptr_t last_handle = 16;
CUdeviceptr next_address = kFirstAddress;
size_t used_bytes = 0;
std::map<CUdeviceptr, size_t> allocations;
std::map<CUstream, Recording> recordings;
std::map<std::string, Failure> failures;

// Launches of graphs are numbered. These hold the latest that comes before something.
int launch_count = 0, launch_before_host = 0, launch_before_last_release = 0;
std::map<uintptr_t, int> launch_before;  // the present end of a stream, or an event
std::set<uintptr_t> destroyed_streams;
constexpr uintptr_t kLegacyStream = 1, kPerThreadStream = 2;

CUresult follow(int& latest, int launch) {
  latest = std::max(latest, launch);
  return CUDA_SUCCESS;
}

// The legacy stream's order with the per-thread streams is left out, so that no test passes by that alone.
int& end_of(CUstream stream) {
  thread_local const uintptr_t of_this_thread = ++last_handle;
  const auto handle = reinterpret_cast<uintptr_t>(stream);
  if (destroyed_streams.contains(handle)) std::abort();
  return launch_before[handle == kPerThreadStream ? of_this_thread : std::max(handle, kLegacyStream)];
}

int& place_of(CUevent event) { return launch_before[reinterpret_cast<uintptr_t>(event)]; }

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

// With MOCK_SPEEDS_UP, whatever is timed later is faster.
float elapsed_milliseconds() {
  static float milliseconds = 0.1F;
  return milliseconds *= setting("MOCK_SPEEDS_UP", 0) != 0 ? 0.999F : 1;
}

template <typename Handle>
CUresult make(Handle* handle) {
  *handle = reinterpret_cast<Handle>(++last_handle);  // NOLINT(performance-no-int-to-ptr)
  return CUDA_SUCCESS;
}

template <typename Place, typename Value>
CUresult answer(Place* place, Value value) {
  *place = value;
  return CUDA_SUCCESS;
}

template <typename Work>
CUresult serve(const std::string& function, const Work& work) {
  const std::lock_guard lock(mutex);
  if (owner != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  const auto failure = failures.find(function.substr(0, function.find("_v")));
  if (failure == failures.end() || failure->second.calls_before-- > 0) return work();
  return failures.extract(failure).mapped().result;
}

CUresult allocate(CUdeviceptr* address, size_t bytes) {
  if (bytes > kMemoryBytes - used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  used_bytes += allocations[next_address] = bytes;
  *address = next_address;
  next_address += kMemoryBytes;
  return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address) {
  used_bytes -= allocations.at(address);
  allocations.erase(address);
  return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream) {
  const auto recording = recordings.find(stream);
  if (recording == recordings.end()) return CUDA_SUCCESS;
  if (recording->second.status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return make(&recording->second.tail);
}

CUresult copy(CUdeviceptr to, size_t bytes, CUstream stream) {
  if (to < kFirstAddress)
    std::memset(reinterpret_cast<void*>(to), 0, bytes);  // NOLINT(performance-no-int-to-ptr)
  return enqueue(stream);
}

CUstreamCaptureStatus status_of(CUstream stream) {
  return recordings.contains(stream) ? recordings[stream].status : CU_STREAM_CAPTURE_STATUS_NONE;
}

int attribute(CUdevice_attribute which) {
  const int capability = setting("MOCK_CAPABILITY", 90);
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return capability % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 227 * 1024;
    default: return 132;
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
#define QUOTED(name) #name
// Defines `name` with only the leading parameters that it reads.
#define MOCK(name, parameters, body)                            \
  extern "C" CUresult mock_##name parameters asm(QUOTED(name)); \
  extern "C" CUresult mock_##name parameters {                  \
    return serve(#name, [&]() -> CUresult { body; });           \
  }
#define SUCCEEDS(name) MOCK(name, (), return CUDA_SUCCESS)
#define MAKES_A_HANDLE(name) MOCK(name, (void** handle), return make(handle))

// After `calls_before` more calls, one call of `function` gives `result`.
extern "C" void mock_fail(const char* function, int calls_before, CUresult result) {
  const std::lock_guard lock(mutex);
  failures[function] = {calls_before, result};
}

// Whether a failure was still to come.
extern "C" int mock_cancel_failures() {
  const std::lock_guard lock(mutex);
  return std::exchange(failures, {}).empty() ? 0 : 1;
}

// Whether the last launch of a graph comes before something, or is unordered with it.
extern "C" int mock_stream_follows_last_launch(CUstream stream) {
  const std::lock_guard lock(mutex);
  return end_of(stream) == launch_count ? 1 : 0;
}
extern "C" int mock_host_follows_last_launch() { return launch_before_host == launch_count ? 1 : 0; }
extern "C" int mock_last_release_follows_last_launch() {
  return launch_before_last_release == launch_count ? 1 : 0;
}

CUresult cuDriverGetVersion(int* version) { return answer(version, setting("MOCK_DRIVER_VERSION", 13000)); }
CUresult cuGetErrorName(CUresult, const char**) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuGetErrorString(CUresult, const char**) { return CUDA_ERROR_INVALID_VALUE; }

CUresult cuInit(unsigned) {
  if (owner == 0) owner = getpid();
  return serve("cuInit", [] { return static_cast<CUresult>(setting("MOCK_INIT_RESULT", CUDA_SUCCESS)); });
}

MOCK(cuDeviceGetCount, (int* count), return answer(count, 1))
MOCK(cuDeviceGet, (CUdevice * device), return answer(device, 0))
MOCK(cuDeviceGetName, (char* name, int size), std::strncpy(name, "Mock GPU", size); return CUDA_SUCCESS)
MOCK(cuDeviceGetAttribute, (int* value, CUdevice_attribute which), return answer(value, attribute(which)))
MOCK(cuDeviceTotalMem, (size_t * bytes), return answer(bytes, kMemoryBytes))
MAKES_A_HANDLE(cuDevicePrimaryCtxRetain)
MAKES_A_HANDLE(cuCtxGetCurrent)
SUCCEEDS(cuCtxPushCurrent)
SUCCEEDS(cuCtxPopCurrent)
MOCK(cuCtxGetDevice, (CUdevice * device), return answer(device, 0))
MOCK(cuCtxSynchronize, (),
     for (auto& entry
          : recordings) entry.second.status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
     return recordings.empty() ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

MOCK(cuMemAlloc, (CUdeviceptr * address, size_t bytes), return allocate(address, bytes))
MOCK(cuMemAllocFromPoolAsync, (CUdeviceptr * address, size_t bytes), return allocate(address, bytes))
MOCK(cuMemFree, (CUdeviceptr address), return release(address))
MOCK(cuMemFreeAsync, (CUdeviceptr address, CUstream stream), launch_before_last_release = end_of(stream);
     return release(address))
MOCK(cuMemGetInfo, (size_t * free, size_t* total), *total = kMemoryBytes;
     return answer(free, kMemoryBytes - used_bytes))
MOCK(cuMemHostAlloc, (void** memory, size_t bytes), return answer(memory, std::malloc(bytes)))
MOCK(cuMemFreeHost, (void* memory), std::free(memory); return CUDA_SUCCESS)
MAKES_A_HANDLE(cuMemPoolCreate)
SUCCEEDS(cuMemPoolDestroy)
SUCCEEDS(cuMemPoolSetAttribute)
SUCCEEDS(cuMemPoolTrimTo)
MOCK(cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr, size_t bytes, CUstream stream),
     return copy(to, bytes, stream))
MOCK(cuMemcpyDtoHAsync, (CUdeviceptr to, CUdeviceptr, size_t bytes, CUstream stream),
     return copy(to, bytes, stream))
SUCCEEDS(cuMemcpyHtoDAsync)
SUCCEEDS(cuMemcpyDtoDAsync)
SUCCEEDS(cuMemsetD8Async)

MAKES_A_HANDLE(cuStreamCreate)
MOCK(cuStreamDestroy, (uintptr_t stream), destroyed_streams.insert(stream); return CUDA_SUCCESS)
MOCK(cuStreamSynchronize, (CUstream stream), return follow(launch_before_host, end_of(stream)))
MOCK(cuStreamWaitEvent, (CUstream stream, CUevent event), return follow(end_of(stream), place_of(event)))
MAKES_A_HANDLE(cuEventCreate)
SUCCEEDS(cuEventDestroy)
MOCK(cuEventRecord, (CUevent event, CUstream stream), return answer(&place_of(event), end_of(stream)))
SUCCEEDS(cuEventRecordWithFlags)
MOCK(cuEventSynchronize, (CUevent event), return follow(launch_before_host, place_of(event)))
MOCK(cuEventElapsedTime, (float* milliseconds), return answer(milliseconds, elapsed_milliseconds()))

MAKES_A_HANDLE(cuModuleLoadData)
SUCCEEDS(cuModuleUnload)
MAKES_A_HANDLE(cuModuleGetFunction)
MOCK(cuFuncGetAttribute, (int* value, CUfunction_attribute which),
     return answer(value, which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0))
SUCCEEDS(cuFuncSetAttribute)
MOCK(cuOccupancyMaxActiveClusters, (int* clusters), return answer(clusters, 1))
MOCK(cuLaunchKernelEx, (const CUlaunchConfig* config), return enqueue(config->hStream))
SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuTensorMapEncodeIm2col)

SUCCEEDS(cuThreadExchangeStreamCaptureMode)
MOCK(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* status),
     return answer(status, status_of(stream)))
MOCK(cuStreamBeginCapture, (CUstream stream),
     return recordings.try_emplace(stream).second ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE)
MOCK(cuStreamEndCapture, (CUstream stream, CUgraph* graph), const CUresult result = enqueue(stream);
     recordings.erase(stream); return result == CUDA_SUCCESS ? make(graph) : result)
MOCK(cuStreamGetCaptureInfo,
     (CUstream stream, CUstreamCaptureStatus* status, void*, void*, CUgraphNode** tails, void*,
      size_t* count),
     *tails = &recordings.at(stream).tail;
     *count = **tails != nullptr ? 1 : 0; return answer(status, status_of(stream)))
SUCCEEDS(cuStreamUpdateCaptureDependencies)
SUCCEEDS(cuGraphDestroy)
MOCK(cuGraphGetNodes, (CUgraph, void*, size_t* count), return answer(count, 0))
MOCK(cuGraphNodeGetType, (CUgraphNode, CUgraphNodeType* type), return answer(type, CU_GRAPH_NODE_TYPE_KERNEL))
SUCCEEDS(cuGraphAddDependencies)
SUCCEEDS(cuGraphRemoveDependencies)
MAKES_A_HANDLE(cuGraphInstantiate)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuGraphUpload)
MOCK(cuGraphLaunch, (CUgraphExec, CUstream stream), return follow(end_of(stream), ++launch_count))
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
