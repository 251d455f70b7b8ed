// A merge sort of each row, which drops whatever falls behind the positions that are wanted. Entries hold a
// key and its position, so no two of a row are equal and the order is stable.
#pragma once

#include "routine.cuh"

constexpr int kSortThreads = 512, kLargestTile = 2048, kMergedRuns = 4;

template <typename Key>
struct alignas(2 * sizeof(Key)) Entry {
  Key position, key;
};

DEVICE bool precedes(Entry<u32> a, Entry<u32> b) {
  return (static_cast<u64>(a.key) << 32 | a.position) < (static_cast<u64>(b.key) << 32 | b.position);
}
DEVICE bool precedes(Entry<u64> a, Entry<u64> b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// An unsigned number that sorts as `x` does.
DEVICE u32 key_of(i32 x) { return static_cast<u32>(x) ^ 1U << 31; }
DEVICE u64 key_of(i64 x) { return static_cast<u64>(x) ^ 1ULL << 63; }
DEVICE u64 key_of(u64 x) { return x; }
DEVICE u32 key_of(f32 x) {
  const u32 bits = x == 0 ? 0 : __float_as_uint(x);
  return x != x ? ~0U : (x < 0 ? ~bits : bits | 1U << 31);
}
DEVICE u64 key_of(f64 x) {
  const u64 bits = x == 0 ? 0 : __double_as_longlong(x);
  return x != x ? ~0ULL : (x < 0 ? ~bits : bits | 1ULL << 63);
}

// Rows of `length`, cut into `runs` of `span`. Only the first `kept` of each sorted run are stored.
struct Runs {
  i64 rows, length, span, runs, kept;

  DEVICE i64 size_of(i64 run) const { return run < runs ? smaller(kept, length - run * span) : 0; }
  DEVICE i64 start_of(i64 row, i64 run) const { return (row * runs + run) * kept; }
};

template <typename Key>
DEVICE void put(Entry<Key>* place, Entry<Key> entry) {
  *place = entry;
}
template <typename Key>
DEVICE void put(i64* place, Entry<Key> entry) {
  *place = static_cast<i64>(entry.position);
}

// Bitonic networks over each `span` of `count` entries in shared memory. Both are powers of two.
template <typename Key>
DEVICE void sort_spans(Entry<Key>* entries, int count, int span) {
  for (int size = 2; size <= span; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x; pair < count / 2; pair += kSortThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = low ^ (2 * distance == size ? size - 1 : distance);
        const Entry<Key> first = entries[low], second = entries[high];
        if (precedes(second, first)) {
          entries[low] = second;
          entries[high] = first;
        }
      }
      __syncthreads();
    }
  }
}

// A block sorts the runs that fill `tile` entries.
template <typename Key, typename T, typename Result, typename KeyOf>
DEVICE void sort_tiles(const T* x, Result* result, Runs to, int tile, KeyOf key) {
  __shared__ Entry<Key> entries[kLargestTile];
  const int span = static_cast<int>(to.span);
  const i64 first_run = static_cast<i64>(blockIdx.x) * (tile / span);
  for (int i = threadIdx.x; i < tile; i += kSortThreads) {
    const i64 row = (first_run + i / span) / to.runs, run = (first_run + i / span) % to.runs;
    const i64 position = run * span + i % span;
    const bool exists = row < to.rows && position < to.length;
    entries[i] = {static_cast<Key>(position), exists ? key(x[row * to.length + position]) : ~Key{0}};
  }
  __syncthreads();
  sort_spans(entries, tile, span);
  for (int i = threadIdx.x; i < tile; i += kSortThreads) {
    const i64 row = (first_run + i / span) / to.runs, run = (first_run + i / span) % to.runs;
    if (row < to.rows && i % span < to.size_of(run))
      put(result + to.start_of(row, run) + i % span, entries[i]);
  }
}

// A thread finds one entry's place, by binary searches side by side in the runs that its own is merged with.
// `first_step` is the largest power of two up to `from.kept`.
template <typename Key, typename Result>
DEVICE void merge_runs(const Entry<Key>* entries, Result* result, Runs from, Runs to, int first_step) {
  const i64 own = thread_in_grid(), row = own / from.kept / from.runs, run = own / from.kept % from.runs;
  if (row >= from.rows || own % from.kept >= from.size_of(run)) return;
  const Entry<Key> entry = entries[own];
  const i64 first_run = run / kMergedRuns * kMergedRuns;
  u32 sizes[kMergedRuns], ahead[kMergedRuns] = {};
  UNROLL for (int i = 0; i < kMergedRuns; ++i) sizes[i] =
      first_run + i == run ? 0 : from.size_of(first_run + i);
  for (u32 step = first_step; step > 0; step /= 2) {
    UNROLL for (int i = 0; i < kMergedRuns; ++i) {
      const i64 probe = from.start_of(row, first_run + i) + ahead[i] + step - 1;
      if (precedes(entries[ahead[i] + step <= sizes[i] ? probe : own], entry)) ahead[i] += step;
    }
  }
  i64 place = own % from.kept;
  UNROLL for (int i = 0; i < kMergedRuns; ++i) place += ahead[i];
  if (place < to.kept) put(result + to.start_of(row, run / kMergedRuns) + place, entry);
}
