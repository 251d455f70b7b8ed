// Adds a hash of some pieces of memory to `total`. A change to any one word changes it for certain.
#include "reduce.cuh"

// As in cuda/driver/checksum.cpp.
struct Piece {
  const u8* start;
  u64 bytes;
};

// For each place, it maps different words to different numbers.
DEVICE u64 scrambled(u64 word, u64 place) {
  word = (word + place * 0x9E3779B97F4A7C15) * 0xD6E8FEB86659FD93;
  word = (word ^ word >> 32) * 0xD6E8FEB86659FD93;
  return word ^ word >> 32;
}

extern "C" __global__ void checksum(const Piece* pieces, u64 count, u64* total) {
  constexpr int kThreads = 256;
  u64 sum[1] = {};
  for (u64 index = blockIdx.x; index < count; index += gridDim.x) {
    const auto [start, bytes] = pieces[index];
    const u32 pairs = reinterpret_cast<u64>(start) % 16 == 0 ? bytes / 16 : 0;
    _Pragma("unroll 8") for (u32 at = threadIdx.x; at < pairs; at += kThreads) {
      const Pack<u64, 2> pair = load_pack<2>(reinterpret_cast<const u64*>(start) + 2 * at);
      sum[0] += scrambled(pair[0], index << 32 | 16 * at) + scrambled(pair[1], index << 32 | (16 * at + 8));
    }
    for (u32 at = 16 * pairs + threadIdx.x; at < bytes; at += kThreads)
      sum[0] += scrambled(start[at], index << 32 | at);
  }
  reduce_across_team<kThreads, kThreads, 1>(sum, [](u64 a, u64 b) { return a + b; });
  if (threadIdx.x == 0) atomicAdd(total, sum[0]);
}
