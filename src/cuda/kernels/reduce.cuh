// Combines values across the threads of a block that share a row or column. The order is fixed, so
// results repeat bit for bit.
#pragma once

#include "common.cuh"

template <typename T>
DEVICE T exchange(T value, int mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), mask));
  } else {
    return __shfl_xor_sync(~0U, value, mask);
  }
}

// A team is `Team` threads, `Spacing` apart. Each ends with the team's totals. All sizes are powers of two.
template <int Threads, int Team, int Spacing, int N, typename T, typename Combine>
DEVICE void reduce_across_team(T (&values)[N], Combine combine) {
  UNROLL for (int mask = Spacing; mask < least(Team * Spacing, 32); mask *= 2) {
    UNROLL for (T& value : values) value = combine(value, exchange(value, mask));
  }
  if constexpr (Team * Spacing > 32) {
    static_assert(Spacing <= 32);
    constexpr int kWarps = Team * Spacing / 32;
    __shared__ T partials[Threads / 32][N][Spacing];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, first = warp / kWarps * kWarps;
    __syncthreads();
    if (lane < Spacing) {
      UNROLL for (int i = 0; i < N; ++i) partials[warp][i][lane] = values[i];
    }
    __syncthreads();
    const auto total = [&](int i, int column) {
      T value = partials[first][i][column];
      UNROLL for (int other = 1; other < kWarps; ++other) value =
          combine(value, partials[first + other][i][column]);
      return value;
    };
    // Where there is much to add, the threads share that work and then read the totals.
    constexpr bool kShares = N * kWarps > 16;
    if constexpr (kShares) {
      for (int i = threadIdx.x - 32 * first; i < N * Spacing; i += 32 * kWarps)
        partials[first][i / Spacing][i % Spacing] = total(i / Spacing, i % Spacing);
      __syncthreads();
    }
    UNROLL for (int i = 0; i < N; ++i) values[i] =
        kShares ? partials[first][i][lane % Spacing] : total(i, lane % Spacing);
  }
}
