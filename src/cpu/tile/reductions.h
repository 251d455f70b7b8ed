#pragma once

#include <functional>
#include <vector>

#include "region/region.h"

namespace outpace::cpu {

using AddScratch = std::function<BufferId(DType, int64_t elements)>;

// Regions that together do the work of `region`, in order. A long reduction with too few results to
// fill tiles or to occupy threads is cut into parts, which meet in buffers from `add_scratch`.
// The cut does not depend on the number of threads, and so neither do the results.
std::vector<Region> with_split_reductions(const Region& region, const AddScratch& add_scratch);

}  // namespace outpace::cpu
