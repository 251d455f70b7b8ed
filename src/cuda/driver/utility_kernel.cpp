#include "cuda/driver/utility_kernel.h"

#include <map>
#include <mutex>

#include "cuda/driver/compiler.h"
#include "cuda/driver/interop.h"

namespace outpace::cuda {

CUfunction utility_kernel(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, CUfunction> kernels;
  const int ordinal = current_ordinal();
  const std::lock_guard lock(mutex);
  CUfunction& kernel = kernels[{ordinal, name}];
  if (kernel != nullptr) return kernel;
  const std::string cubin = compile_kernel(fmt::format("#include \"{}.cuh\"\n", name), read_spec(ordinal));
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, cubin.data()), "load a kernel");
  check(driver().cuModuleGetFunction(&kernel, module, name.c_str()), "load a kernel");
  return kernel;
}

void launch_utility_kernel(const std::string& name, int64_t count, int rows, std::vector<void*> arguments,
                           CUstream stream) {
  constexpr int kBlockThreads = 256, kMostBlocks = 1 << 12;
  CUlaunchConfig config{};
  config.gridDimX = std::min<int64_t>(ceil_div(count, kBlockThreads), ceil_div(kMostBlocks, rows));
  config.gridDimY = rows;
  config.blockDimX = kBlockThreads;
  config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.hStream = stream;
  check(driver().cuLaunchKernelEx(&config, utility_kernel(name), arguments.data(), nullptr),
        "launch a kernel");
}

}  // namespace outpace::cuda
