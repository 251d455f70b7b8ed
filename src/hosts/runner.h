#pragma once

#include <memory>
#include <span>

#include "api/engine.h"

namespace outpace::hosts {

// Throws the failure of a call of the C API.
void check(outpace_status status);

using ContextHandle = std::unique_ptr<outpace_context, decltype(&outpace_context_destroy)>;

ContextHandle make_context(const outpace_engine& engine);

// The default stream of a GPU, which is opened at the first call. Any thread may use it.
Queue& default_queue(int gpu);

// Between the host and that GPU, or within it. It waits.
void copy_with_gpu(int gpu, void* to, const void* from, int64_t bytes);

}  // namespace outpace::hosts
