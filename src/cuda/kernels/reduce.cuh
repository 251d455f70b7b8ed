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
    UNROLL for (int i = 0; i < N; ++i) {
      values[i] = partials[first][i][lane % Spacing];
      UNROLL for (int other = 1; other < kWarps; ++other) {
        values[i] = combine(values[i], partials[first + other][i][lane % Spacing]);
      }
    }
  }
}
