// Attention's products with mma.sync, in half precision or TF32.
#pragma once

#include "attention.cuh"

template <typename C, typename T>
class WarpProducts : public AttentionTiles<C, T> {
  using Tiles = AttentionTiles<C, T>;

 public:
  using Tiles::kDepth, Tiles::kVector, Tiles::kWidth;
  static constexpr bool kWarpsAreIndependent = true;
  using Keys = PaddedTile<T, C::kTileKeys, kDepth>;
  using Values = PaddedTile<T, C::kTileKeys, kWidth>;

  using Source = const T*;

  // All threads copy the next tile into one buffer while they work on the other.
  class Stream {
   public:
    DEVICE Stream(const C& sizes, T* buffers, Source key, Source value, i64 batch, i64 head)
        : sizes_(sizes),
          buffers_(buffers),
          key_(key + batch * sizes.key_batch + head * sizes.key_head),
          value_(value + batch * sizes.value_batch + head * sizes.value_head) {}

    DEVICE void start(const KeyWalk<C>& /*walk*/, KeyTile first, int keys) const {
      request(first.index, 0, keys);
    }

    DEVICE const T* acquire(int turn, KeyTile /*tile*/, KeyTile next, int keys) const {
      commit_copies();
      await_copies<0>();
      __syncthreads();
      if (next) request(next.index, turn + 1, keys);
      return buffer_of(turn);
    }

    DEVICE void release(int /*turn*/) const {}

   private:
    DEVICE T* buffer_of(int turn) const {
      return buffers_ + turn % 2 * (Keys::kElements + Values::kElements);
    }

    DEVICE void request(int tile, int turn, int keys) const {
      const int first = tile * C::kTileKeys;
      Tiles::template copy_rows<Keys, C::kDepth>(buffer_of(turn), key_, sizes_.key_row, first, keys);
      Tiles::template copy_rows<Values, C::kWidth>(buffer_of(turn) + Keys::kElements, value_,
                                                   sizes_.value_row, first, keys);
    }

    const C& sizes_;
    T* buffers_;
    Source key_, value_;
  };

  DEVICE static void score(typename Tiles::Scores& scores, const T* queries, const T* keys) {
    const int lane = threadIdx.x % 32;
    UNROLL for (auto& block : scores) block[0] = block[1] = block[2] = block[3] = 0;
    UNROLL for (int depth = 0; depth < kDepth; depth += 2 * kVector) {
      u32 left[4];
      Tiles::load_queries(left, queries, depth);
      UNROLL for (int block = 0; block < C::kTileKeys / 8; block += 2) {
        u32 right[4];
        load_matrices(right,
                      keys + Keys::at(block * 8 + lane % 8 + lane / 16 * 8, depth + lane / 8 % 2 * kVector));
        multiply(scores[block], left, right[0], right[1]);
        multiply(scores[block + 1], left, right[2], right[3]);
      }
    }
  }

  DEVICE static void mix(typename Tiles::Mixed& mixed, const typename Tiles::Scores& weights,
                         const T* values) {
    const int lane = threadIdx.x % 32;
    if constexpr (kIsHalf<T>) {
      UNROLL for (int block = 0; block < C::kTileKeys / 8; block += 2) {
        u32 left[4];
        Tiles::narrow_weights(left, weights, block);
        UNROLL for (int column = 0; column < kWidth / 8; column += 2) {
          u32 right[4];
          load_matrices_transposed(right,
                                   values + Values::at(block * 8 + lane % 16, (column + lane / 16) * 8));
          multiply(mixed[column], left, right[0], right[1]);
          multiply(mixed[column + 1], left, right[2], right[3]);
        }
      }
    } else {
      // TF32 wants keys k and k + 4 from a thread that has 2k and 2k + 1, so the values are read in that
      // order.
      UNROLL for (int block = 0; block < C::kTileKeys / 8; ++block) {
        u32 left[4];
        UNROLL for (int i = 0; i < 4; ++i) left[i] = __float_as_uint(weights[block][i % 2 * 2 + i / 2]);
        UNROLL for (int column = 0; column < kWidth / 8; ++column) {
          const T* pair = values + Values::at(block * 8 + lane % 4 * 2, column * 8 + lane / 4);
          multiply(mixed[column], left, __float_as_uint(pair[0]), __float_as_uint(pair[Values::at(1, 0)]));
        }
      }
    }
  }

 private:
  DEVICE static void multiply(f32 (&sums)[4], const u32 (&left)[4], u32 right_low, u32 right_high) {
    u32 rounded[4];
    UNROLL for (int i = 0; i < 4; ++i) rounded[i] = as_operand<T>(left[i]);
    mma<T>(sums, rounded, as_operand<T>(right_low), as_operand<T>(right_high));
  }
};
