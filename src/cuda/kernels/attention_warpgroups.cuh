// Attention's products with Hopper's wgmma, in half precision. Four warps read a tile of keys or values
// once, where with mma.sync each reads it for itself.
//
// `C` supplies score_step() and mix_step(), whose left operand is in registers.
#pragma once

#include "attention.cuh"
#include "hopper.cuh"

// Panels of 64 columns, in wgmma's 128-byte swizzle.
template <typename T, int Rows, int Columns>
struct SwizzledTile {
  static constexpr int kRows = Rows, kColumns = Columns;
  static constexpr int kPanel = Rows * 64, kElements = ceil_div(Columns, 64) * kPanel;

  DEVICE static int at(u32 row, u32 column) {
    return column / 64 * kPanel + row * 64 + (column % 64 ^ row % 8 * 8);
  }
};

template <typename C, typename T>
class WarpgroupProducts : public AttentionTiles<C, T> {
  using Tiles = AttentionTiles<C, T>;

 public:
  using Tiles::kDepth, Tiles::kWidth;
  static constexpr bool kWarpsAreIndependent = false;
  using Keys = SwizzledTile<T, C::kTileKeys, kDepth>;
  using Values = SwizzledTile<T, C::kTileKeys, kWidth>;

  using Source = TensorMap;

  // The first warp feeds a ring of tiles by TMA. Warpgroups wait only for the ring, so they fall out of step,
  // and one's products run during another's softmax.
  class Stream {
   public:
    DEVICE Stream(const C& sizes, T* ring, const Source& key, const Source& value, int batch, int head)
        : sizes_(sizes),
          ring_(ring),
          key_(key),
          value_(value),
          batch_(batch),
          head_(head),
          feeds_(__shfl_sync(~0U, threadIdx.x / 32, 0) == 0) {
      if (threadIdx.x != 0) return;
      prefetch_map(key);
      prefetch_map(value);
      UNROLL for (int stage = 0; stage < C::kStages; ++stage) {
        barrier_init(full(stage), 1);
        barrier_init(empty(stage), C::kWarps);
      }
      publish_barriers();
    }

    // It also waits for the queries.
    DEVICE void start(const KeyWalk<C>& walk, KeyTile first, int /*keys*/) {
      ahead_ = walk;
      next_ = first;
      __syncwarp();
      if (feeds_) {
        _Pragma("unroll 1") for (int turn = 0; turn < kLead; ++turn) feed(turn);
      }
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
    }

    DEVICE const T* acquire(int turn, KeyTile tile, KeyTile /*next*/, int keys) {
      if (feeds_) feed(turn + kLead);
      barrier_wait(full(turn % C::kStages), turn / C::kStages & 1);
      T* const stage = ring_ + turn % C::kStages * kStageElements;
      if (C::kHasLength && keys < least((tile.index + 1) * C::kTileKeys, sizes_.keys))
        clear_from(stage, keys - tile.index * C::kTileKeys);
      return stage;
    }

    DEVICE void release(int turn) const {
      if (threadIdx.x % 32 == 0) barrier_arrive(empty(turn % C::kStages));
    }

   private:
    static constexpr int kStageElements = Keys::kElements + Values::kElements;
    // A stage is left to the values that are still to be mixed, or else to the slower warpgroups, so that the
    // first seldom waits for them.
    static constexpr int kLead =
        C::kStages == 1 ? 1 : C::kStages - ((C::kOverlaps || C::kWarps > 4) && C::kStages > 2 ? 2 : 1);

    DEVICE u32 full(int stage) const { return shared_address(ring_) + C::kBarriersAfterRing + 16 * stage; }
    DEVICE u32 empty(int stage) const { return full(stage) + 8; }

    // An axis along which the tensor repeats has only the position zero.
    DEVICE void feed(int turn) {
      if (!next_) return;
      const int stage = turn % C::kStages, row = next_.index * C::kTileKeys;
      if (turn >= C::kStages) barrier_wait(empty(stage), (turn / C::kStages & 1) ^ 1);
      if (is_elected()) {
        const u32 keys = shared_address(ring_ + stage * kStageElements),
                  values = keys + Keys::kElements * sizeof(T);
        barrier_expect(full(stage), kStageElements * sizeof(T));
        UNROLL for (int column = 0; column < kDepth; column += 64) {
          load_tile(keys + Keys::at(0, column) * sizeof(T), key_, full(stage), column, row,
                    sizes_.key_head == 0 ? 0 : head_, sizes_.key_batch == 0 ? 0 : batch_);
        }
        UNROLL for (int column = 0; column < kWidth; column += 64) {
          load_tile(values + Values::at(0, column) * sizeof(T), value_, full(stage), column, row,
                    sizes_.value_head == 0 ? 0 : head_, sizes_.value_batch == 0 ? 0 : batch_);
        }
      }
      __syncwarp();
      next_ = ahead_.next();
    }

    // What lies beyond the length may be NaN. Each warpgroup writes the same zeros for itself.
    DEVICE static void clear_from(T* stage, int first_row) {
      for (int vector = threadIdx.x % 128; vector < kStageElements / 8; vector += 128) {
        if (vector / 8 % C::kTileKeys >= first_row) reinterpret_cast<Pack<T, 8>*>(stage)[vector] = {};
      }
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      named_barrier_sync(1 + threadIdx.x / 128, 128);
    }

    const C& sizes_;
    T* ring_;
    const Source &key_, &value_;
    int batch_, head_;
    KeyTile next_;
    bool feeds_;
    KeyWalk<C> ahead_;
  };

  using Scores = typename Tiles::Scores;
  using Mixed = typename Tiles::Mixed;
  using Weights = u32[C::kTileKeys / 16][4];  // in pairs of halves

  DEVICE static void score(Scores& scores, const T* queries, const T* keys) {
    start_scoring(scores, queries, keys);
    wgmma_wait<0>();
    pin(scores);
  }

  DEVICE static void narrow(Weights& weights, const Scores& scores) {
    UNROLL for (int step = 0; step < C::kTileKeys / 16; ++step)
        Tiles::narrow_weights(weights[step], scores, 2 * step);
    pin(weights);
  }

  DEVICE static void mix(Mixed& mixed, const Weights& weights, const T* values) {
    pin(mixed);
    start_mixing(mixed, weights, values);
    wgmma_wait<0>();
    pin(mixed);
  }

  DEVICE static void mix(Mixed& mixed, const Scores& scores, const T* values) {
    Weights weights;
    narrow(weights, scores);
    mix(mixed, weights, values);
  }

  DEVICE static void score_and_start_mixing(Scores& scores, const T* queries, const T* keys, Mixed& mixed,
                                            const Weights& weights, const T* values) {
    pin(mixed);
    start_scoring(scores, queries, keys);
    start_mixing(mixed, weights, values);
    wgmma_wait<1>();
    pin(scores);
  }

  // The work on `scores` is done before the wait.
  DEVICE static void finish_mixing(Mixed& mixed, Weights& weights, Scores& scores) {
    pin(scores);
    wgmma_wait<0>();
    pin(mixed);
    pin(weights);
  }

 private:
  DEVICE static void start_scoring(Scores& scores, const T* queries, const T* keys) {
    u32 left[kDepth / 16][4];
    UNROLL for (int step = 0; step < kDepth / 16; ++step) Tiles::load_queries(left[step], queries, 16 * step);
    const u64 right = tile_descriptor<128>(address_of(keys));
    wgmma_begin();
    UNROLL for (int step = 0; step < kDepth / 16; ++step) {
      C::score_step(scores, left[step], right + in_sixteens(Keys::at(0, 16 * step)), step > 0);
    }
    wgmma_commit();
  }

  DEVICE static void start_mixing(Mixed& mixed, const Weights& weights, const T* values) {
    const u64 right = tile_descriptor<128>(address_of(values), Values::kPanel * sizeof(T));
    wgmma_begin();
    UNROLL for (int step = 0; step < C::kTileKeys / 16; ++step) {
      C::mix_step(mixed, weights[step], right + in_sixteens(Values::at(16 * step, 0)), true);
    }
    wgmma_commit();
  }

  // The compiler cannot see that a surveyed walk keeps a warp together, which a shuffle tells it.
  DEVICE static u32 address_of(const T* tile) {
    return C::kHasSurvey ? __shfl_sync(~0U, shared_address(tile), 0) : shared_address(tile);
  }

  DEVICE static int in_sixteens(int elements) { return elements * sizeof(T) / 16; }

  // Keeps the compiler from moving work on the sums to where products may be running. A loop over a range
  // would put them in memory.
  template <int Blocks>
  DEVICE static void pin(f32 (&sums)[Blocks][4]) {
    UNROLL for (int i = 0; i < 4 * Blocks; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
  }

  DEVICE static void pin(Weights& weights) {
    UNROLL for (auto& step : weights) {
      UNROLL for (u32& pair : step) asm volatile("" : "+r"(pair)::"memory");
    }
  }
};
