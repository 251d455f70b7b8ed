// Non-maximum suppression, in one of two ways. If a row keeps few boxes, one block picks them one by one, or
// all at once if few pass the score threshold. Otherwise they are sorted, and settled a panel at a time: the
// whole GPU compares the panel with itself and with the boxes kept so far, and then one block for each row
// settles it.
#pragma once

#include "reduce.cuh"
#include "sort.cuh"

constexpr int kPanelWords = 32;  // of 32 boxes each

// The arithmetic is that of reference/boxes.h, and no product may fuse with a sum.
struct alignas(16) Box {
  f32 top, left, bottom, right;

  DEVICE static f32 lower(f32 a, f32 b) { return b < a ? b : a; }
  DEVICE static f32 higher(f32 a, f32 b) { return a < b ? b : a; }

  DEVICE static Box at(const f32* corners, i64 index) {
    const Pack<f32, 4> given = load_pack<4>(corners + 4 * index);
    return {lower(given[0], given[2]), lower(given[1], given[3]), higher(given[0], given[2]),
            higher(given[1], given[3])};
  }

  DEVICE f32 area() const { return __fmul_rn(bottom - top, right - left); }

  DEVICE bool overlaps(const Box& other, f32 threshold) const {
    const f32 height = lower(bottom, other.bottom) - higher(top, other.top);
    const f32 width = lower(right, other.right) - higher(left, other.left);
    if (!(lower(height, width) > 0)) return false;
    const f32 shared = __fmul_rn(height, width);
    return shared / (area() + other.area() - shared) > threshold;
  }
};

// The inputs of Suppress in ir/graph.h.
struct Boxes {
  const f32 *corners, *scores, *floor, *overlap;
  const i64* most;
  i64 classes, length, room;

  DEVICE const f32* corners_of(i64 row) const { return corners + row / classes * length * 4; }
  DEVICE i64 limit() const { return *most < 0 ? 0 : smaller(*most, room); }
};

// Which of a warp's boxes are kept. Each round settles at least one more, and most often all.
DEVICE u32 settle_warp(bool alive, u32 hiders) {
  u32 kept = 0;
  while (true) {
    const u32 next = __ballot_sync(~0U, alive && (hiders & kept) == 0);
    if (next == kept) return kept;
    kept = next;
  }
}

// Settles the boxes of warp `turn`, and drops the later ones that those hide. `hiders` are the better boxes
// of that warp that overlap this thread's. A kept box's `index` goes to `kept`. Returns how many there are.
DEVICE int take_turn(int turn, bool& alive, u32 hiders, i64 index, i64* kept) {
  __shared__ u32 kept_bits[kPanelWords];
  const int lane = threadIdx.x % 32;
  if (threadIdx.x / 32 == turn) {
    const u32 bits = settle_warp(alive, hiders);
    if (lane == 0) kept_bits[turn] = bits;
    if ((bits >> lane & 1) != 0) kept[__popc(bits & ((1U << lane) - 1))] = index;
  }
  __syncthreads();
  alive &= (hiders & kept_bits[turn]) == 0;
  return __popc(kept_bits[turn]);
}

// Of no more candidates than the block has threads. Each takes the one of its rank, and the warps take turns.
// Returns how many are kept, which may pass the limit.
DEVICE int settle_few(Boxes boxes, const u64* entries, int candidates, i64* kept) {
  __shared__ u64 unsorted[kSortThreads];
  __shared__ Box sorted[kSortThreads];
  __shared__ u32 positions[kSortThreads], hiders[kSortThreads];
  static_assert(kSortThreads <= 32 * kPanelWords);
  const i64 row = blockIdx.x, limit = boxes.limit();
  const int own = threadIdx.x, warp = own / 32, lane = own % 32;
  const f32 overlap = *boxes.overlap;
  bool alive = own < candidates;
  const u64 entry = unsorted[own] = alive ? entries[own] : 0;
  const Box given = alive ? Box::at(boxes.corners_of(row), ~static_cast<u32>(entry)) : Box{};
  __syncthreads();
  if (alive) {
    int rank = 0;
    for (int other = 0; other < candidates; ++other) rank += unsorted[other] > entry;
    sorted[rank] = given;
    positions[rank] = ~static_cast<u32>(entry);
  }
  __syncthreads();
  const i64 index = alive ? row * boxes.length + positions[own] : 0;
  int count = 0;
  for (int turn = 0; 32 * turn < candidates && count < limit; ++turn) {
    // All warps share the comparisons. Each holds the turn's boxes in its lanes.
    const int better = 32 * turn + lane;
    const Box box = sorted[least(better, candidates - 1)];
    for (int other = 32 * turn + warp; other < candidates; other += kSortThreads / 32) {
      const u32 bits = __ballot_sync(~0U, better < other && box.overlaps(sorted[other], overlap));
      if (lane == 0) hiders[other] = bits;
    }
    __syncthreads();
    count += take_turn(turn, alive, alive && warp >= turn ? hiders[own] : 0, index, kept + count);
  }
  return count;
}

// `entries` and `kept` are [rows, length]. An entry holds a score above its position, or is zero once its box
// is out.
DEVICE void pick_boxes(Boxes boxes, u64* entries, i64* kept, i64* counts) {
  __shared__ int candidates;
  const i64 row = blockIdx.x, first = row * boxes.length, limit = boxes.limit();
  const f32 floor = *boxes.floor, overlap = *boxes.overlap;
  if (threadIdx.x == 0) candidates = 0;
  __syncthreads();
  constexpr int kLoads = 8;  // in flight together
  for (u32 start = threadIdx.x; start < boxes.length; start += kLoads * kSortThreads) {
    f32 scores[kLoads];
    UNROLL for (int load = 0; load < kLoads; ++load) {
      const u32 i = start + load * kSortThreads;
      scores[load] = i < boxes.length ? boxes.scores[first + i] : floor;
    }
    UNROLL for (int load = 0; load < kLoads; ++load) {
      if (scores[load] > floor) {
        entries[first + atomicAdd(&candidates, 1)] =
            u64{key_of(scores[load])} << 32 | ~(start + load * kSortThreads);
      }
    }
  }
  __syncthreads();
  if (candidates <= kSortThreads) {
    const int count = settle_few(boxes, entries + first, candidates, kept + first);
    if (threadIdx.x == 0) counts[row] = count;
    return;
  }
  i64 count = 0;
  for (u64 last = 0; count < limit; ++count) {
    const Box winner = last == 0 ? Box{} : Box::at(boxes.corners_of(row), ~static_cast<u32>(last));
    u64 best[1] = {0};
    for (int i = threadIdx.x; i < candidates; i += kSortThreads) {
      const u64 entry = entries[first + i];
      if (entry != 0 && last != 0 &&
          (entry == last ||
           winner.overlaps(Box::at(boxes.corners_of(row), ~static_cast<u32>(entry)), overlap))) {
        entries[first + i] = 0;
      } else if (entry > best[0]) {
        best[0] = entry;
      }
    }
    reduce_across_team<kSortThreads, kSortThreads, 1>(best, [](u64 a, u64 b) { return a > b ? a : b; });
    last = best[0];
    if (last == 0) break;
    if (threadIdx.x == 0) kept[first + count] = first + ~static_cast<u32>(last);
  }
  if (threadIdx.x == 0) counts[row] = count;
}

DEVICE void arrange_boxes(Boxes boxes, const i64* order, f32* corners, bool* eligible, i64 count) {
  const i64 own = thread_in_grid(), row = own / boxes.length;
  if (own >= count) return;
  store_pack<4>(corners + 4 * own, load_pack<4>(boxes.corners_of(row) + 4 * order[own]).lanes);
  eligible[own] = boxes.scores[row * boxes.length + order[own]] > *boxes.floor;
}

// A block for each row moves what that kept behind the earlier rows', and clears its share of the rest. With
// an `order`, the kept positions are those after sorting.
DEVICE void pack_boxes(Boxes boxes, const i64* kept, const i64* counts, const i64* order, i64* result) {
  const i64 row = blockIdx.x, limit = boxes.limit();
  i64 sums[2] = {};
  for (i64 other = threadIdx.x; other < gridDim.x; other += kRoutineThreads) {
    const i64 count = smaller(counts[other], limit);
    sums[0] += other < row ? count : 0;
    sums[1] += count;
  }
  reduce_across_team<kRoutineThreads, kRoutineThreads, 1>(sums, [](i64 a, i64 b) { return a + b; });
  for (i64 i = threadIdx.x; i < boxes.room; i += kRoutineThreads) {
    if (i < smaller(counts[row], limit)) {
      const i64 position = kept[row * boxes.length + i];
      result[sums[0] + i] = order != nullptr ? row * boxes.length + order[position] : position;
    }
    if (row * boxes.room + i >= sums[1]) result[row * boxes.room + i] = 0;
  }
  if (row == 0 && threadIdx.x == 0) result[gridDim.x * boxes.room] = sums[1];
}

struct Panel {
  const f32* corners;    // [rows, length, 4]
  const bool* eligible;  // [rows, length]
  i64* kept;             // [rows, length]: which boxes the earlier panels kept
  i64* kept_counts;      // [rows], from the second panel on
  u32* hiders;           // [rows, words, size]: the better boxes of the panel that overlap each, as bits
  bool* hidden;          // [rows, parts, size]: whether a kept box overlaps each
  i64 rows, length, first;
  int words, parts;

  DEVICE int size() const { return 32 * words; }
  DEVICE bool takes_part(i64 row, int box) const {
    return first + box < length && eligible[row * length + first + box];
  }
  DEVICE i64 kept_count(i64 row) const { return first == 0 ? 0 : kept_counts[row]; }
};

// `parts` threads share the comparisons of each box.
DEVICE void compare_boxes(Panel panel, const f32* threshold) {
  const i64 task = thread_in_grid(), row = task / panel.size() / panel.parts;
  const int own = task % panel.size(), part = task / panel.size() % panel.parts;
  if (row >= panel.rows || !panel.takes_part(row, own)) return;
  const f32 bound = *threshold;
  const i64 origin = row * panel.length + panel.first;
  const Box box = Box::at(panel.corners, origin + own);
  bool hidden = false;
  const i64 count = panel.kept_count(row);
  for (i64 i = part; i < count; i += panel.parts)
    hidden |= Box::at(panel.corners, panel.kept[row * panel.length + i]).overlaps(box, bound);
  panel.hidden[task] = hidden;
  for (int word = part; word <= own / 32 && !hidden; word += panel.parts) {
    u32 bits = 0;
    for (int bit = 0; bit < least(32, own - 32 * word); ++bit)
      bits |= static_cast<u32>(Box::at(panel.corners, origin + 32 * word + bit).overlaps(box, bound)) << bit;
    panel.hiders[(row * panel.words + word) * panel.size() + own] = bits;
  }
}

// A thread for each box. The warps take turns.
DEVICE void settle_boxes(Panel panel) {
  const i64 row = blockIdx.x, index = row * panel.length + panel.first + threadIdx.x;
  const int own = threadIdx.x, warp = own / 32;
  bool alive = panel.takes_part(row, own);
  if (alive) {
    for (int part = 0; part < panel.parts; ++part)
      alive &= !panel.hidden[(row * panel.parts + part) * panel.size() + own];
  }
  u32 hiders[kPanelWords];
  UNROLL for (int word = 0; word < kPanelWords; ++word) {
    hiders[word] = alive && word <= warp ? panel.hiders[(row * panel.words + word) * panel.size() + own] : 0;
  }
  i64 count = panel.kept_count(row);
  UNROLL for (int word = 0; word < kPanelWords; ++word) {
    if (word < panel.words)
      count += take_turn(word, alive, hiders[word], index, panel.kept + row * panel.length + count);
  }
  if (own == 0) panel.kept_counts[row] = count;
}
