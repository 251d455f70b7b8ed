#pragma once

#include <string>

#include "cuda/lower/tactic.h"
#include "plan/backend.h"

namespace outpace::cuda {

// Whether NVRTC can be loaded. It needs no GPU.
bool compiler_available();

Component compiler_component();

// The cubin of `source`, which may include kernel_headers(). For a GPU that NVRTC does not know it is PTX,
// which the driver compiles. A failure's message holds NVRTC's log.
std::string compile_kernel(const std::string& source, const DeviceSpec& device);

inline bool is_ptx(std::string_view code) { return code.starts_with("//"); }

}  // namespace outpace::cuda
