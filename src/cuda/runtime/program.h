#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cuda/runtime/gpu.h"
#include "plan/backend.h"

namespace outpace::cuda {

// Chooses and compiles tactics, assigns memory and uploads the weights. `forced` is as in Preferences.
std::unique_ptr<Program> build_program(std::shared_ptr<Gpu> gpu, Plan plan, const BuildOptions& options,
                                       const std::vector<std::string>& forced);

}  // namespace outpace::cuda
