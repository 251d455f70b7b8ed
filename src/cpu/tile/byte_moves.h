#pragma once

#include <optional>

#include "cpu/kernel.h"

namespace outpace::cpu {

// A tile holds each byte as a float, which is wasted on a region that only moves runs of bytes, as a pad or a
// concatenation does. This copies them. Nothing if the region does more.
std::optional<Kernel> byte_move_kernel(const Region& region, const std::vector<Buffer>& buffers,
                                       int available_threads);

}  // namespace outpace::cpu
