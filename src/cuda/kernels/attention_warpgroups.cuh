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

  DEVICE static void publish_tiles() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  DEVICE static void score(typename Tiles::Scores& scores, const T* queries, const T* keys) {
    u32 left[kDepth / 16][4];
    UNROLL for (int step = 0; step < kDepth / 16; ++step) Tiles::load_queries(left[step], queries, 16 * step);
    const u64 right = tile_descriptor<128>(shared_address(keys));
    wgmma_begin();
    UNROLL for (int step = 0; step < kDepth / 16; ++step) {
      C::score_step(scores, left[step], right + in_sixteens(Keys::at(0, 16 * step)), step > 0);
    }
    finish(scores);
  }

  DEVICE static void mix(typename Tiles::Mixed& mixed, const typename Tiles::Scores& weights,
                         const T* values) {
    u32 left[C::kTileKeys / 16][4];
    UNROLL for (int step = 0; step < C::kTileKeys / 16; ++step) {
      Tiles::narrow_weights(left[step], weights, 2 * step);
      UNROLL for (u32& pair : left[step]) asm volatile("" : "+r"(pair)::"memory");
    }
    pin(mixed);
    const u64 right = tile_descriptor<128>(shared_address(values), Values::kPanel * sizeof(T));
    wgmma_begin();
    UNROLL for (int step = 0; step < C::kTileKeys / 16; ++step) {
      C::mix_step(mixed, left[step], right + in_sixteens(Values::at(16 * step, 0)), true);
    }
    finish(mixed);
  }

 private:
  DEVICE static int in_sixteens(int elements) { return elements * sizeof(T) / 16; }

  // Keeps the compiler from moving work on the sums to where products may be running.
  template <int Blocks>
  DEVICE static void pin(f32 (&sums)[Blocks][4]) {
    UNROLL for (auto& block : sums) { UNROLL for (f32& sum : block) asm volatile("" : "+f"(sum)::"memory"); }
  }

  template <int Blocks>
  DEVICE static void finish(f32 (&sums)[Blocks][4]) {
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums);
  }
};
