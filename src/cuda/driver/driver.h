#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <string>

#include "base/error.h"
#include "cuda/driver/limits.h"
#include "cuda/driver/loader.h"
#include "cuda/lower/tactic.h"

static_assert(CUDA_VERSION >= 13000, "the GPU back end needs the headers of CUDA 13");

namespace outpace::cuda {

// The driver or a library declines a launch. The GPU is unharmed, and another candidate may do.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& reason) : Error(ErrorKind::device, reason) {}
};

// The GPU is unharmed, but the same request may be granted later, so no decision that follows is cached.
class OutOfMemory : public Error {
 public:
  // `lack` says what did not fit. What is free and the remedy are added.
  explicit OutOfMemory(std::string_view lack);
};

struct Driver {
  SharedLibrary library;
  int version;  // of CUDA: major * 1000 + minor * 10

  OUTPACE_IMPORT(cuInit);
  OUTPACE_IMPORT(cuGetErrorName);
  OUTPACE_IMPORT(cuGetErrorString);
  OUTPACE_IMPORT(cuDeviceGetCount);
  OUTPACE_IMPORT(cuDeviceGet);
  OUTPACE_IMPORT(cuDeviceGetName);
  OUTPACE_IMPORT(cuDeviceGetAttribute);
  OUTPACE_IMPORT(cuDeviceTotalMem);
  OUTPACE_IMPORT(cuDevicePrimaryCtxRetain);
  OUTPACE_IMPORT(cuCtxGetCurrent);
  OUTPACE_IMPORT(cuCtxPushCurrent);
  OUTPACE_IMPORT(cuCtxPopCurrent);
  OUTPACE_IMPORT(cuCtxGetDevice);
  OUTPACE_IMPORT(cuCtxSynchronize);

  OUTPACE_IMPORT(cuMemAlloc);
  OUTPACE_IMPORT(cuMemFree);
  OUTPACE_IMPORT(cuMemPoolCreate);
  OUTPACE_IMPORT(cuMemPoolDestroy);
  OUTPACE_IMPORT(cuMemPoolSetAttribute);
  OUTPACE_IMPORT(cuMemPoolTrimTo);
  OUTPACE_IMPORT(cuMemAllocFromPoolAsync);
  OUTPACE_IMPORT(cuMemFreeAsync);
  OUTPACE_IMPORT(cuMemGetInfo);
  OUTPACE_IMPORT(cuMemcpyAsync);
  OUTPACE_IMPORT(cuMemHostAlloc);
  OUTPACE_IMPORT(cuMemFreeHost);
  OUTPACE_IMPORT(cuMemcpyHtoDAsync);
  OUTPACE_IMPORT(cuMemcpyDtoHAsync);
  OUTPACE_IMPORT(cuMemcpyDtoDAsync);
  OUTPACE_IMPORT(cuMemsetD8Async);

  OUTPACE_IMPORT(cuStreamCreate);
  OUTPACE_IMPORT(cuStreamDestroy);
  OUTPACE_IMPORT(cuStreamSynchronize);
  OUTPACE_IMPORT(cuStreamWaitEvent);
  OUTPACE_IMPORT(cuEventCreate);
  OUTPACE_IMPORT(cuEventDestroy);
  OUTPACE_IMPORT(cuEventRecord);
  OUTPACE_IMPORT(cuEventRecordWithFlags);
  OUTPACE_IMPORT(cuEventSynchronize);
  OUTPACE_IMPORT(cuEventElapsedTime);

  OUTPACE_IMPORT(cuModuleLoadData);
  OUTPACE_IMPORT(cuModuleUnload);
  OUTPACE_IMPORT(cuModuleGetFunction);
  OUTPACE_IMPORT(cuFuncGetAttribute);
  OUTPACE_IMPORT(cuFuncSetAttribute);
  OUTPACE_IMPORT(cuOccupancyMaxActiveClusters);
  OUTPACE_IMPORT(cuLaunchKernelEx);
  OUTPACE_IMPORT(cuTensorMapEncodeTiled);
  OUTPACE_IMPORT(cuTensorMapEncodeIm2col);

  OUTPACE_IMPORT(cuThreadExchangeStreamCaptureMode);
  OUTPACE_IMPORT(cuStreamIsCapturing);
  OUTPACE_IMPORT(cuStreamBeginCapture);
  OUTPACE_IMPORT(cuStreamEndCapture);
  OUTPACE_IMPORT(cuStreamGetCaptureInfo);
  OUTPACE_IMPORT(cuStreamUpdateCaptureDependencies);
  OUTPACE_IMPORT(cuGraphDestroy);
  OUTPACE_IMPORT(cuGraphGetNodes);
  OUTPACE_IMPORT(cuGraphNodeGetType);
  OUTPACE_IMPORT(cuGraphAddDependencies);
  OUTPACE_IMPORT(cuGraphRemoveDependencies);
  OUTPACE_IMPORT(cuGraphInstantiate);
  OUTPACE_IMPORT(cuGraphExecDestroy);
  OUTPACE_IMPORT(cuGraphUpload);
  OUTPACE_IMPORT(cuGraphLaunch);
};

// Loads and starts the driver on first use. Fails if it is missing or too old, or finds no GPU.
const Driver& driver();

// `action` completes "cannot ...". A lack of memory, or a fault that ends all use of the GPU, is no Refusal.
void check(CUresult result, std::string_view action);
void check_or_refuse(CUresult result, std::string_view action);

// These start no context. A DeviceSpec from here says nothing of the libraries.
int count_gpus();
DeviceSpec read_spec(int ordinal);
Clocks read_clocks(int ordinal);
int64_t memory_bytes(int ordinal);

// Kept for the rest of the process, since starting it again would take most of a second.
CUcontext primary_context(int ordinal);

// Makes a context current for a scope, and then restores the caller's. Meanwhile this thread may allocate,
// free and wait even if another library is recording a graph, which by default would fail both.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

CUcontext current_context();

// Owns a handle of the current context, and destroys it in that context from whichever thread.
template <typename Object, typename Destroy>
std::shared_ptr<Object> own(Object* handle, Destroy destroy) {
  return std::shared_ptr<Object>(handle, [context = current_context(), destroy](Object* object) {
    try {
      const ContextScope scope(context);
      destroy(object);
    } catch (const Error&) {
      // The process is exiting, or is the child of a fork. The handle is gone already.
    }
  });
}

inline void* as_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace outpace::cuda
