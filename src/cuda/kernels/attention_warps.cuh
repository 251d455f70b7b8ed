// Attention's products with mma.sync, in half precision or TF32, on Ampere and later.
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
      asm volatile("cp.async.wait_all;" ::: "memory");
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
        mma(scores[block], left, right[0], right[1]);
        mma(scores[block + 1], left, right[2], right[3]);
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
          mma(mixed[column], left, right[0], right[1]);
          mma(mixed[column + 1], left, right[2], right[3]);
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
          mma(mixed[column], left, __float_as_uint(pair[0]), __float_as_uint(pair[Values::at(1, 0)]));
        }
      }
    }
  }

 private:
  DEVICE static void load_matrices_transposed(u32 (&parts)[4], const T* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
  }

  // Rounds an f32 to TF32, and leaves a pair of halves as it is.
  DEVICE static u32 rounded(u32 bits) {
    if constexpr (!kIsHalf<T>) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
  }

  DEVICE static void mma(f32 (&sums)[4], const u32 (&left)[4], u32 right_low, u32 right_high) {
#define MMA(shape_and_types)                                                                                 \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                           \
      : "r"(rounded(left[0])), "r"(rounded(left[1])), "r"(rounded(left[2])), "r"(rounded(left[3])),          \
        "r"(rounded(right_low)), "r"(rounded(right_high)))
    if constexpr (kSame<T, f16>) {
      MMA("m16n8k16.row.col.f32.f16.f16.f32");
    } else if constexpr (kSame<T, bf16>) {
      MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
    } else {
      MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
    }
#undef MMA
  }
};
