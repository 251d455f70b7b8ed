#pragma once

#include <cstdint>
#include <vector>

// A flexible kernel's source may depend on a size only through its bucket.
namespace outpace::cuda {

struct Bucket {
  int64_t least, most;
};

// For the rows of a product, whose best tiling changes quickly. Two buckets lie between powers of two.
Bucket fine_bucket(int64_t size);

// For everything else. These end at the powers of four from 16 on.
Bucket coarse_bucket(int64_t size);

// The extents that a dynamic axis should take in a warm-up, ascending and up to `most`: those at which
// a reduction unrolls, then each power of two and the next number. Alone or multiplied by a power of two,
// they reach every bucket with and without divisibility. Several axes need every combination.
std::vector<int64_t> warm_up_extents(int64_t most);

}  // namespace outpace::cuda
