#pragma once

#include <memory>
#include <vector>

#include "plan/backend.h"

namespace outpace::cpu {

// Runs on `threads` threads, or on usable_cores() if that is zero.
// Fails with a device error in a build without the CPU back end.
std::unique_ptr<Backend> make_backend(int threads);

// The processor and the libraries that the back end uses.
std::vector<Component> components();

}  // namespace outpace::cpu
