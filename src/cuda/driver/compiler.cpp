#include "cuda/driver/compiler.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "base/error.h"
#include "cuda/driver/log.h"
#include "cuda/driver/nvrtc_pool.h"

namespace outpace::cuda {
namespace {

std::shared_ptr<_nvrtcProgram> create_program(const Nvrtc& api, const std::string& source) {
  std::vector<const char*> names, texts;
  for (const KernelHeader& header : kernel_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                                   texts.data(), names.data()));
  return {program, [&api](nvrtcProgram finished) { api.nvrtcDestroyProgram(&finished); }};
}

std::string log_of(const Nvrtc& api, nvrtcProgram program) {
  size_t size = 0;
  api.check(api.nvrtcGetProgramLogSize(program, &size));
  std::string text(size, '\0');
  api.check(api.nvrtcGetProgramLog(program, text.data()));
  text.erase(text.find_last_not_of(std::string_view("\n\0", 2)) + 1);
  return text;
}

// The latest architecture that NVRTC knows, of those whose PTX the GPU can run.
int latest_known(const Nvrtc& api, int capability) {
  int count = 0;
  api.check(api.nvrtcGetNumSupportedArchs(&count));
  std::vector<int> ascending(count);
  api.check(api.nvrtcGetSupportedArchs(ascending.data()));
  const auto later = std::ranges::upper_bound(ascending, capability);
  return later == ascending.begin() ? capability : *(later - 1);
}

}  // namespace

bool compiler_available() { return compiler_component().found; }

Component compiler_component() {
  return inspect_component("NVRTC", [](Component& component) {
    int major = 0, minor = 0;
    nvrtc().check(nvrtc().nvrtcVersion(&major, &minor));
    component.version = fmt::format("{}.{}", major, minor);
    component.location = nvrtc().library.path();
  });
}

std::string compile_kernel(const std::string& source, const DeviceSpec& device) {
  const std::shared_ptr<const Nvrtc> borrowed = borrow_nvrtc();
  const Nvrtc& api = *borrowed;
  const auto program = create_program(api, source);
  const int known = latest_known(api, device.machine_capability());
  const bool as_ptx = known != device.machine_capability();
  const std::string architecture =
      as_ptx ? fmt::format("-arch=compute_{}", known) : "-arch=" + device.architecture();
  const std::string capability = fmt::format("-DOUTPACE_CAPABILITY={}", device.capability);
  // NVRTC's own disk cache would only repeat ours. Its parser runs under a global lock, and has
  // less to read with --minimal. Generated code may leave a variable unused or a loop unreached.
  const std::vector<const char*> options = {architecture.c_str(), capability.c_str(),
                                            "-std=c++17",         "--no-cache",
                                            "--minimal",          "--diag-suppress=128,177,550"};
  const nvrtcResult result =
      api.nvrtcCompileProgram(program.get(), static_cast<int>(options.size()), options.data());
  const std::string messages = log_of(api, program.get());
  if (result != NVRTC_SUCCESS) {
    fail(result == NVRTC_ERROR_COMPILATION ? ErrorKind::internal : ErrorKind::device,
         "a kernel does not compile for {} ({}):\n{}", device.architecture(), api.nvrtcGetErrorString(result),
         messages);
  }
  if (!messages.empty()) log_line("NVRTC: {}", messages);
  size_t size = 0;
  api.check((as_ptx ? api.nvrtcGetPTXSize : api.nvrtcGetCUBINSize)(program.get(), &size));
  std::string code(size, '\0');
  api.check((as_ptx ? api.nvrtcGetPTX : api.nvrtcGetCUBIN)(program.get(), code.data()));
  return code;
}

}  // namespace outpace::cuda
