#pragma once

#include <cstdint>

// A dynamic kernel's source may depend on a size only through its bucket.
namespace outpace::cuda {

struct Bucket {
  int64_t least, most;
};

// For the rows of a product, whose best tiling changes quickly. Two buckets lie between powers of two.
Bucket fine_bucket(int64_t size);

// For everything else. These end at the powers of four from 16 on.
Bucket coarse_bucket(int64_t size);

}  // namespace outpace::cuda
