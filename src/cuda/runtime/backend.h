#pragma once

#include <memory>
#include <vector>

#include "cuda/driver/trouble.h"
#include "plan/backend.h"

namespace outpace::cuda {

// Zero without a driver, or in a build without CUDA. Never throws.
int device_count();

// For an engine whose steps are not known yet.
std::vector<std::string> notes_on_missing_libraries();

// Fails with the cause and the remedy if this GPU is missing or cannot be used.
std::unique_ptr<Backend> make_backend(int ordinal);

// The driver, each GPU, NVRTC, cuBLASLt and cuDNN, found or not.
std::vector<Component> components();

}  // namespace outpace::cuda
