#include "cuda/driver/kernel_store.h"

#include <algorithm>

namespace outpace::cuda {
namespace {

constexpr int kLargestPortableCluster = 8;

int attribute_of(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  check(driver().cuFuncGetAttribute(&value, attribute, function), "query a kernel");
  return value;
}

void allow_resources(CUfunction function, const KernelLaunch& launch, const DeviceSpec& device) {
  const int most_threads = attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  if (launch.threads > most_threads) {
    throw Refusal(
        fmt::format("{} threads are more than the kernel's limit of {}", launch.threads, most_threads));
  }
  const int shared_bytes = launch.shared_bytes + attribute_of(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  if (shared_bytes > device.shared_bytes) {
    throw Refusal(fmt::format("{} bytes of shared memory are more than the GPU's {}", shared_bytes,
                              device.shared_bytes));
  }
  // The limit only ever rises, because other launches share the function.
  if (launch.shared_bytes > attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)) {
    check_or_refuse(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                launch.shared_bytes),
                    "reserve shared memory");
  }
  if (launch.cluster > kLargestPortableCluster) {
    check_or_refuse(
        driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
        "allow a large cluster");
  }
}

}  // namespace

CUfunction Kernel::function(const KernelLaunch& launch, const DeviceSpec& device) {
  const std::lock_guard lock(mutex_);
  if (!module_) {
    CUmodule module = nullptr;
    check_or_refuse(driver().cuModuleLoadData(&module, cubin_.data()), "load a kernel");
    module_ = own(module, driver().cuModuleUnload);
  }
  CUfunction function = nullptr;
  const CUresult result = driver().cuModuleGetFunction(&function, module_.get(), launch.name.c_str());
  ensure(result != CUDA_ERROR_NOT_FOUND, "a kernel's source defines the function that its launch names");
  check_or_refuse(result, "load a kernel");
  allow_resources(function, launch, device);
  return function;
}

std::shared_ptr<Kernel> KernelStore::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto* found = kernels_.find(key);
  return found != nullptr ? *found : nullptr;
}

void KernelStore::keep(const std::string& key, std::shared_ptr<Kernel> kernel) {
  const std::lock_guard lock(mutex_);
  kernels_.insert(key, std::move(kernel));
}

}  // namespace outpace::cuda
