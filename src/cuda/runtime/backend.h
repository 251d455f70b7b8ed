#pragma once

#include <memory>
#include <vector>

#include "cuda/driver/trouble.h"
#include "cuda/lower/tactic.h"
#include "plan/backend.h"

namespace outpace::cuda {

// Zero without a driver, or in a build without CUDA. Never throws.
int device_count();

// For an engine whose steps are not known yet.
std::vector<std::string> notes_on_missing_libraries();

// Fails with the cause and the remedy if this GPU is missing or cannot be used.
// With a `target`, which is one of target_names(), it plans as that older GPU would.
std::unique_ptr<Backend> make_backend(int ordinal, const std::string& target = "");

// These two serve tests of each tactic. What such a back end gives to propose():
DeviceSpec device_spec(int ordinal, const std::string& target = "");
// Compiles every candidate of every step into `options.cache` on all cores, which makes a series of
// builds quick. It needs no GPU, and leaves failures for those builds to report.
void compile_candidates(const Plan& plan, const DeviceSpec& device, const BuildOptions& options);

// The driver, each GPU, NVRTC, cuBLASLt and cuDNN, found or not.
std::vector<Component> components();

}  // namespace outpace::cuda
