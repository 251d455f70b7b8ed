// Puts rows of updates into a copy of the data. Nothing depends on the order in which threads run.
#pragma once

#include "routine.cuh"

// So many sorted updates are combined beforehand, if they all go to one row.
constexpr int kBatch = 256;

struct Targets {
  const i64* rows;
  i64 count, limit, width;

  DEVICE bool contains(i64 row) const { return row >= 0 && row < limit; }
};

// Both pointers are aligned to 16 bytes.
DEVICE void copy_bytes(const void* source, void* target, i64 bytes) {
  const i64 start = thread_in_grid() * 16;
  const u8* from = static_cast<const u8*>(source);
  u8* to = static_cast<u8*>(target);
  if (start + 16 <= bytes) {
    *reinterpret_cast<Pack<u32, 4>*>(to + start) = *reinterpret_cast<const Pack<u32, 4>*>(from + start);
  } else {
    for (i64 at = start; at < bytes; ++at) to[at] = from[at];
  }
}

// To replace, each update bids for its row with its own number, and the highest bidder writes.
template <bool Opening>
DEVICE void bid_for_rows(Targets targets, i32* bids) {
  const i64 update = thread_in_grid();
  if (update >= targets.count) return;
  const i64 row = targets.rows[update];
  if (!targets.contains(row)) return;
  if constexpr (Opening) {
    bids[row] = 0;
  } else {
    atomicMax(bids + row, static_cast<i32>(update));
  }
}

template <typename T>
DEVICE void replace_rows(Targets targets, const i32* bids, const T* updates, T* result) {
  const i64 element = thread_in_grid(), update = element / targets.width;
  if (update >= targets.count) return;
  const i64 row = targets.rows[update];
  if (targets.contains(row) && bids[row] == update)
    result[row * targets.width + element % targets.width] = updates[element];
}

// To combine, `order` lists the updates sorted by row.
template <typename T, typename Combine>
DEVICE void combine_batches(Targets targets, const i64* order, const T* updates, T* batches,
                            Combine combine) {
  const i64 task = thread_in_grid(), first = task / targets.width * kBatch, column = task % targets.width;
  if (first + kBatch > targets.count || targets.rows[order[first]] != targets.rows[order[first + kBatch - 1]])
    return;
  T total = updates[order[first] * targets.width + column];
  _Pragma("unroll 15") for (int i = 1; i < kBatch; ++i) {
    total = combine(total, updates[order[first + i] * targets.width + column]);
  }
  batches[task] = total;
}

// How many sorted updates from `first` on go to the same row. It doubles its reach, and then halves it.
DEVICE i64 count_alike(Targets targets, const i64* order, i64 first, i64 row) {
  const auto is_alike = [&](i64 offset) {
    return first + offset < targets.count && targets.rows[order[first + offset]] == row;
  };
  i64 last = 0, step = 1;
  for (; is_alike(last + step); step *= 2) last += step;
  for (step /= 2; step > 0; step /= 2) last += is_alike(last + step) ? step : 0;
  return last + 1;
}

// The thread of a row's first update applies them all.
template <typename T, typename Combine>
DEVICE void combine_rows(Targets targets, const i64* order, const T* updates, const T* batches, T* result,
                         Combine combine) {
  const i64 column = thread_in_grid() % targets.width;
  i64 at = thread_in_grid() / targets.width;
  if (at >= targets.count) return;
  const i64 row = targets.rows[order[at]];
  if (!targets.contains(row) || (at > 0 && targets.rows[order[at - 1]] == row)) return;
  const i64 end = at + count_alike(targets, order, at, row);
  const i64 boundary = smaller((at + kBatch - 1) / kBatch * kBatch, end);
  T total = result[row * targets.width + column];
  for (; at < boundary; ++at) total = combine(total, updates[order[at] * targets.width + column]);
  for (; at + kBatch <= end; at += kBatch)
    total = combine(total, batches[at / kBatch * targets.width + column]);
  for (; at < end; ++at) total = combine(total, updates[order[at] * targets.width + column]);
  result[row * targets.width + column] = total;
}
