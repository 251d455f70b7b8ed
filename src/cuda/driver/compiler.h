#pragma once

#include <string>

#include "cuda/lower/tactic.h"
#include "plan/backend.h"

namespace outpace::cuda {

// Whether NVRTC can be loaded. It needs no GPU.
bool compiler_available();

Component compiler_component();

// The cubin of `source`, which may include kernel_headers(). A failure's message holds NVRTC's log.
// Given a folder, NVRTC keeps precompiled headers there. That halves the part of its work that threads cannot
// share.
std::string compile_kernel(const std::string& source, const DeviceSpec& device,
                           const std::string& precompiled = "");

}  // namespace outpace::cuda
