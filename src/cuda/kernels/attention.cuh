// Flash attention on the tensor cores of Ampere and later, in half precision or TF32. Each warp owns
// 16 queries. Keys and values stream through two shared buffers, and Q, K and V are read in place.
//
// `C` holds the problem and the tiling; see cuda/lower/attention.cpp. `Epilogue` is generated.
#pragma once

#include "common.cuh"

template <typename C, typename T, typename Bias, typename Epilogue>
class FlashAttention {
 public:
  DEVICE static void run(const C& sizes, const T* query, const T* key, const T* value, const Bias* bias,
                         const Epilogue& epilogue) {
    extern __shared__ __align__(16) u8 shared[];
    release_next_kernel();
    const u32 block = in_walking_order(blockIdx.x, gridDim.x, sizes.backwards);
    const int batch_head = block / sizes.query_tiles, first_query = block % sizes.query_tiles * kTileQueries;
    const i64 batch = batch_head / sizes.heads, head = batch_head % sizes.heads;
    query += batch * sizes.query_batch + head * sizes.query_head;
    key += batch * sizes.key_batch + head * sizes.key_head;
    value += batch * sizes.value_batch + head * sizes.value_head;
    bias += batch * sizes.bias_batch + head * sizes.bias_head;
    T* const queries = reinterpret_cast<T*>(shared);
    const auto keys_at = [&](int tile) {
      return queries + kTileQueries * kKeyPitch + tile % 2 * kStageElements;
    };
    const auto request = [&](int tile) {
      const int first = tile * C::kTileKeys;
      copy_rows<C::kTileKeys, C::kDepth, kKeyPitch>(keys_at(tile), key, sizes.key_row, first, sizes.keys);
      copy_rows<C::kTileKeys, C::kWidth, kValuePitch>(keys_at(tile) + C::kTileKeys * kKeyPitch, value,
                                                      sizes.value_row, first, sizes.keys);
    };
    await_previous_kernel();
    copy_rows<kTileQueries, C::kDepth, kKeyPitch>(queries, query, sizes.query_row, first_query,
                                                  sizes.queries);
    request(0);

    const int warp_query = first_query + threadIdx.x / 32 * 16;
    FlashAttention rows;
    _Pragma("unroll 1") for (int tile = 0; tile < sizes.key_tiles; ++tile) {
      Scores biases;
      if (C::kFewestKeys == 1 && tile + 1 < sizes.key_tiles) {
        read_bias<C::kTileKeys>(sizes, biases, bias, warp_query, tile * C::kTileKeys);
      } else {
        read_bias<C::kFewestKeys>(sizes, biases, bias, warp_query, tile * C::kTileKeys);
      }
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      if (tile + 1 < sizes.key_tiles) request(tile + 1);
      if (warp_query >= sizes.queries) continue;
      Scores scores = {};
      score(scores, queries + threadIdx.x / 32 * 16 * kKeyPitch, keys_at(tile));
      rows.normalize(scores, biases);
      rows.mix(scores, keys_at(tile) + C::kTileKeys * kKeyPitch);
    }
    __syncthreads();
    rows.finish(sizes, reinterpret_cast<f32*>(shared) + threadIdx.x / 32 * 16 * kResultPitch, batch_head,
                warp_query, epilogue);
  }

 private:
  static constexpr int kTileQueries = 16 * C::kWarps;
  static constexpr int kVector = 16 / sizeof(T);
  // Rows are padded by one vector, which keeps their reads off each other's banks.
  static constexpr int kDepth = ceil_div(C::kDepth, 16) * 16, kKeyPitch = kDepth + kVector;
  static constexpr int kWidth = ceil_div(C::kWidth, 16) * 16, kValuePitch = kWidth + kVector;
  static constexpr int kResultPitch = kWidth + 8;
  static constexpr int kStageElements = C::kTileKeys * (kKeyPitch + kValuePitch);

  // In mma's layout: a thread has columns 2 * (lane % 4) and the next, of rows lane / 4 and 8 below.
  using Scores = f32[C::kTileKeys / 8][4];

  DEVICE static f32 infinity() { return __uint_as_float(0x7F800000); }

  // Without a bias, scores stay unscaled until the exponential, whose argument is then one fused
  // multiply-add. A bias may be too near the largest float to be scaled before the maximum is taken off.
  static constexpr bool kScalesLate = !C::kHasBias && C::kScaleIsPositive;

  DEVICE static f32 weight_of(f32 score, f32 base) {
    constexpr f32 kLog2E = 1.4426950408889634F;
    const f32 rate = C::scale() * kLog2E;
    f32 x = kScalesLate ? fmaf(score, rate, -base * rate) : (score - base) * kLog2E;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  // Fills with zeros what lies beyond the tensor's rows or columns.
  template <int Rows, int Columns, int Pitch>
  DEVICE static void copy_rows(T* tile, const T* source, i64 stride, int first, int count) {
    constexpr int kVectors = Pitch / kVector - 1, kThreads = 32 * C::kWarps;
    UNROLL for (int pass = 0; pass < ceil_div(Rows * kVectors, kThreads); ++pass) {
      const u32 index = pass * kThreads + threadIdx.x;
      if (Rows * kVectors % kThreads != 0 && index >= Rows * kVectors) break;
      const int row = index / kVectors, column = index % kVectors * kVector;
      const bool inside = first + row < count && column < Columns;
      const int bytes = inside ? least(Columns - column, kVector) * sizeof(T) : 0;
      asm volatile(
          "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(tile + row * Pitch + column)),
          "l"(source + (inside ? (first + row) * stride + column : 0)), "r"(bytes)
          : "memory");
    }
  }

  DEVICE static u32 shared_address(const T* pointer) { return __cvta_generic_to_shared(pointer); }

  DEVICE static void load_matrices(u32 (&parts)[4], const T* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
  }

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

  // Keys beyond the last get a bias of minus infinity. Adding minus zero costs no instruction.
  template <int FewestKeys>
  DEVICE static void read_bias(const C& sizes, Scores& biases, const Bias* bias, int warp_query,
                               int first_key) {
    UNROLL for (int block = 0; block < C::kTileKeys / 8; ++block) {
      UNROLL for (int i = 0; i < 4; ++i) {
        const int row = least(warp_query + threadIdx.x % 32 / 4 + i / 2 * 8, sizes.queries - 1);
        const int column = first_key + block * 8 + threadIdx.x % 4 * 2 + i % 2;
        biases[block][i] = -infinity();
        if (block * 8 + 8 <= FewestKeys || column < sizes.keys) {
          biases[block][i] =
              C::kHasBias ? widen(bias[i64{row} * sizes.bias_row + i64{column} * sizes.bias_column]) : -0.0F;
        }
      }
    }
  }

  DEVICE static void score(Scores& scores, const T* queries, const T* keys) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int depth = 0; depth < kDepth; depth += 2 * kVector) {
      u32 left[4];
      load_matrices(left, queries + lane % 16 * kKeyPitch + depth + lane / 16 * kVector);
      UNROLL for (int block = 0; block < C::kTileKeys / 8; block += 2) {
        u32 right[4];
        load_matrices(right, keys + (block * 8 + lane % 8 + lane / 16 * 8) * kKeyPitch + depth +
                                 lane / 8 % 2 * kVector);
        mma(scores[block], left, right[0], right[1]);
        mma(scores[block + 1], left, right[2], right[3]);
      }
    }
  }

  // Turns scores into weights relative to the largest so far, and rescales what was summed before.
  DEVICE void normalize(Scores& scores, const Scores& biases) {
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 largest = largest_[row];
      UNROLL for (int block = 0; block < C::kTileKeys / 8; ++block) {
        UNROLL for (int i = 2 * row; i < 2 * row + 2; ++i) {
          scores[block][i] = scores[block][i] * (kScalesLate ? 1.0F : C::scale()) + biases[block][i];
          largest = fmaxf(largest, scores[block][i]);
        }
      }
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 2));
      const f32 base = largest == -infinity() ? 0.0F : largest, decay = weight_of(largest_[row] - base, 0);
      largest_[row] = largest;
      totals_[row] *= decay;
      UNROLL for (auto& block : mixed_) block[2 * row] *= decay, block[2 * row + 1] *= decay;
      UNROLL for (auto& block : scores) {
        UNROLL for (int i = 2 * row; i < 2 * row + 2; ++i) totals_[row] += block[i] =
            weight_of(block[i], base);
      }
    }
  }

  DEVICE void mix(const Scores& weights, const T* values) {
    const int lane = threadIdx.x % 32;
    if constexpr (kIsHalf<T>) {
      UNROLL for (int block = 0; block < C::kTileKeys / 8; block += 2) {
        u32 left[4];
        UNROLL for (int i = 0; i < 4; ++i) {
          left[i] = narrow_pair<T>(weights[block + i / 2][i % 2 * 2], weights[block + i / 2][i % 2 * 2 + 1]);
        }
        UNROLL for (int column = 0; column < kWidth / 8; column += 2) {
          u32 right[4];
          load_matrices_transposed(right,
                                   values + (block * 8 + lane % 16) * kValuePitch + (column + lane / 16) * 8);
          mma(mixed_[column], left, right[0], right[1]);
          mma(mixed_[column + 1], left, right[2], right[3]);
        }
      }
    } else {
      // TF32 wants keys k and k + 4 from a thread that has 2k and 2k + 1, so the values are read in that
      // order.
      UNROLL for (int block = 0; block < C::kTileKeys / 8; ++block) {
        u32 left[4];
        UNROLL for (int i = 0; i < 4; ++i) left[i] = __float_as_uint(weights[block][i % 2 * 2 + i / 2]);
        UNROLL for (int column = 0; column < kWidth / 8; ++column) {
          const T* pair = values + (block * 8 + lane % 4 * 2) * kValuePitch + column * 8 + lane / 4;
          mma(mixed_[column], left, __float_as_uint(pair[0]), __float_as_uint(pair[kValuePitch]));
        }
      }
    }
  }

  // Passes through shared memory, so that the epilogue gets whole vectors.
  DEVICE void finish(const C& sizes, f32* results, int batch_head, int warp_query,
                     const Epilogue& epilogue) const {
    const int lane = threadIdx.x % 32;
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 total = totals_[row] + __shfl_xor_sync(~0U, totals_[row], 1);
      total += __shfl_xor_sync(~0U, total, 2);
      const f32 share = C::kZeroMaskedRows && total == 0 ? 0.0F : 1 / total;
      UNROLL for (int column = 0; column < kWidth / 8; ++column) {
        const f32 pair[2] = {mixed_[column][2 * row] * share, mixed_[column][2 * row + 1] * share};
        store_pack<2>(results + (lane / 4 + 8 * row) * kResultPitch + column * 8 + lane % 4 * 2, pair);
      }
    }
    __syncwarp();
    constexpr int kVectors = ceil_div(C::kWidth, kVector);
    UNROLL for (int pass = 0; pass < ceil_div(16 * kVectors, 32); ++pass) {
      const int row = (pass * 32 + lane) / kVectors, vector = (pass * 32 + lane) % kVectors;
      if (row >= 16 || warp_query + row >= sizes.queries) continue;
      const auto pack = load_pack<kVector>(results + row * kResultPitch + vector * kVector);
      typename Epilogue::Columns columns;
      typename Epilogue::Cells cells;
      epilogue.fetch(columns, batch_head, vector);
      epilogue.fetch(cells, batch_head, warp_query + row, vector);
      epilogue.finish(pack.lanes, columns, cells, batch_head, warp_query + row, vector);
    }
  }

  f32 mixed_[kWidth / 8][4] = {};
  f32 largest_[2] = {-infinity(), -infinity()};
  f32 totals_[2] = {};  // of this thread's columns
};
