#include "cuda/lower/buckets.h"

#include <bit>

#include "base/shape.h"

namespace outpace::cuda {

Bucket fine_bucket(int64_t size) {
  constexpr int64_t kSmallestTile = 64;
  if (size <= kSmallestTile) return {1, kSmallestTile};
  // 11/16 is near the geometric middle, so both halves are equally wide.
  const auto top = static_cast<int64_t>(std::bit_ceil<uint64_t>(size));
  const int64_t middle = round_up(top / 16 * 11, kSmallestTile);
  return size <= middle ? Bucket{top / 2 + 1, middle} : Bucket{middle + 1, top};
}

Bucket coarse_bucket(int64_t size) {
  Bucket bucket{1, 16};
  while (bucket.most < size) bucket = {bucket.most + 1, bucket.most * 4};
  return bucket;
}

}  // namespace outpace::cuda
