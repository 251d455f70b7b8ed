// Running totals along the middle axis of [lines, length, stride], in chunks of that axis. A first pass may
// take only the chunks' totals. Those are scanned in turn, and come back as `carries`.
#pragma once

#include "reduce.cuh"
#include "routine.cuh"

struct ScanSizes {
  i64 lines, length, stride, chunk, chunks;
};

// A thread walks each chunk of each column.
template <bool OnlyTotals, typename T, typename Combine>
DEVICE void scan_columns(const T* x, const T* carries, T* result, ScanSizes sizes, T identity,
                         Combine combine) {
  constexpr int kAhead = 8;
  const i64 task = thread_in_grid(), chunk = task / sizes.stride % sizes.chunks;
  const i64 line = task / sizes.stride / sizes.chunks;
  if (line >= sizes.lines) return;
  const i64 origin = line * sizes.length * sizes.stride + task % sizes.stride;
  const i64 end = smaller((chunk + 1) * sizes.chunk, sizes.length);
  T total = !OnlyTotals && chunk > 0 ? carries[task - sizes.stride] : identity;
  for (i64 at = chunk * sizes.chunk; at < end; at += kAhead) {
    T values[kAhead];
    UNROLL for (int i = 0; i < kAhead; ++i) {
      values[i] = at + i < end ? x[origin + (at + i) * sizes.stride] : identity;
    }
    UNROLL for (int i = 0; i < kAhead; ++i) {
      total = combine(total, values[i]);
      if (!OnlyTotals && at + i < end) result[origin + (at + i) * sizes.stride] = total;
    }
  }
  if (OnlyTotals) result[task] = total;
}

// Turns each lane's value into its running total, and returns the warp's total.
template <typename T, typename Combine>
DEVICE T scan_across_warp(T& value, Combine combine) {
  T total = value;
  UNROLL for (int mask = 1; mask < 32; mask *= 2) {
    const T other = exchange(total, mask);
    if ((threadIdx.x & mask) != 0) value = combine(other, value);
    total = combine(total, other);
  }
  return total;
}

// A warp walks each chunk of each row. The stride is one.
template <bool OnlyTotals, typename T, typename Combine>
DEVICE void scan_rows(const T* x, const T* carries, T* result, ScanSizes sizes, T identity, Combine combine) {
  constexpr int kAhead = 4;
  const i64 task = thread_in_grid() / 32, chunk = task % sizes.chunks, line = task / sizes.chunks;
  if (line >= sizes.lines) return;
  const int lane = threadIdx.x % 32;
  const i64 origin = line * sizes.length;
  const i64 end = origin + smaller((chunk + 1) * sizes.chunk, sizes.length);
  T total = !OnlyTotals && chunk > 0 ? carries[task - 1] : identity;
  for (i64 start = origin + chunk * sizes.chunk; start < end; start += 32 * kAhead) {
    const i64 at = start + lane;
    T values[kAhead];
    UNROLL for (int i = 0; i < kAhead; ++i) values[i] = at + 32 * i < end ? x[at + 32 * i] : identity;
    UNROLL for (int i = 0; i < kAhead; ++i) {
      const T gain = scan_across_warp(values[i], combine);
      if (!OnlyTotals && at + 32 * i < end) result[at + 32 * i] = combine(total, values[i]);
      total = combine(total, gain);
    }
  }
  if (OnlyTotals && lane == 0) result[task] = total;
}
