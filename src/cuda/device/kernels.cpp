#include "cuda/device/kernels.h"

#include <algorithm>

#include "base/hash.h"
#include "base/parallel.h"
#include "cuda/device/compiler.h"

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

Tactics pointers_to(const std::vector<Tactic>& tactics) {
  Tactics pointers;
  for (const Tactic& tactic : tactics) pointers.push_back(&tactic);
  return pointers;
}

const std::string& headers_digest() {
  static const std::string result = [] {
    std::string all;
    for (const KernelHeader& header : kernel_headers()) all += digest(header.name) + digest(header.text);
    return digest(all);
  }();
  return result;
}

Kernels::Kernels(DeviceSpec device, Cubins sealed) : device_(std::move(device)), cubins_(std::move(sealed)) {}

std::string Kernels::key_of(const std::string& source) const {
  return digest(device_.architecture() + headers_digest() + digest(source));
}

std::map<std::string, const std::string*> Kernels::sources_of(const Tactics& tactics) const {
  std::map<std::string, const std::string*> sources;
  for (const Tactic* tactic : tactics) {
    for (const Launch& launch : tactic->launches) {
      if (const auto* kernel = std::get_if<KernelLaunch>(&launch))
        sources[key_of(kernel->source)] = &kernel->source;
    }
  }
  return sources;
}

void Kernels::compile(const Tactics& tactics, const BuildOptions& options) {
  std::vector<std::pair<std::string, const std::string*>> missing;
  for (const auto& [key, source] : sources_of(tactics)) {
    if (!cubins_.contains(key) && !failures_.contains(key)) missing.emplace_back(key, source);
  }
  if (missing.empty()) return;
  const Component compiler = compiler_component();
  if (!compiler.found) fail(ErrorKind::device, "cannot compile for the GPU: {}", compiler.remedy);

  int done = 0;
  parallel_for(std::ssize(missing), [&](int64_t index) {
    const auto& [key, source] = missing[index];
    const std::string cache_key = fmt::format("cubin {} by NVRTC {}", key, compiler.version);
    std::optional<std::string> cubin = options.cache.find(cache_key);
    const bool cached = cubin.has_value();
    std::optional<Error> failure;
    try {
      if (!cached) options.cache.store(cache_key, cubin.emplace(compile_kernel(*source, device_)));
    } catch (const Error& error) {
      failure = error;
    }
    const std::lock_guard lock(mutex_);
    if (failure) {
      failures_.emplace(key, *failure);
    } else {
      cubins_.emplace(key, std::move(*cubin));
      compiled_count_ += cached ? 0 : 1;
    }
    if (options.progress) options.progress("compiling", ++done, static_cast<int>(missing.size()));
  });
}

CUfunction Kernels::function(const KernelLaunch& launch) {
  const std::string key = key_of(launch.source);
  const std::lock_guard lock(mutex_);
  if (const auto failure = failures_.find(key); failure != failures_.end()) throw Error(failure->second);
  if (!modules_.contains(key)) {
    CUmodule module = nullptr;
    check_or_refuse(driver().cuModuleLoadData(&module, cubins_.at(key).data()), "load a kernel");
    modules_[key] = own(module, driver().cuModuleUnload);
  }
  CUfunction function = nullptr;
  const CUresult result = driver().cuModuleGetFunction(&function, modules_[key].get(), launch.name.c_str());
  ensure(result != CUDA_ERROR_NOT_FOUND, "a kernel's source defines the function that its launch names");
  check_or_refuse(result, "load a kernel");
  allow_resources(function, launch, device_);
  return function;
}

void Kernels::keep_only(const Tactics& tactics) {
  const auto used = sources_of(tactics);
  const auto is_unused = [&](const auto& entry) { return !used.contains(entry.first); };
  std::erase_if(cubins_, is_unused);
  std::erase_if(modules_, is_unused);
}

}  // namespace outpace::cuda
