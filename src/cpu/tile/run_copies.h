#pragma once

#include <optional>

#include "cpu/kernel.h"

namespace outpace::cpu {

// Tiles are wasted on a region that only moves long runs of elements, as a pad, a concatenation or an append
// does, and hold each byte as a float besides. This copies the runs. Nothing if the region does more.
std::optional<Kernel> run_copy_kernel(const Region& region, const std::vector<Buffer>& buffers,
                                      int available_threads);

}  // namespace outpace::cpu
