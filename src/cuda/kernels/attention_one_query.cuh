// Attention for one query, as in decoding. It is bound by the wait for keys and values, so tensor cores are
// of no use, and all threads of a block read at once. On Hopper a cluster of blocks may share a long cache.
//
// `C` and `Epilogue` are as for FlashAttention. Unless kNewKeys is negative, a run writes only so many last
// keys. A few neighbouring lanes, a team, take one key at a time.
#pragma once

#include "scalar.cuh"

template <typename C, typename T, typename Bias, typename Epilogue>
class OneQueryAttention {
 public:
  DEVICE static void run(const C& sizes, const T* query, const T* key, const T* value, const Bias* bias,
                         const bool* mask, const i32* length, const Epilogue& epilogue) {
    __shared__ Partial of_warps[kWarps][C::kTeam], of_block[C::kTeam];
    release_next_kernel();
    const int batch_head = blockIdx.x / C::kSplits, split = blockIdx.x % C::kSplits;
    const int member = threadIdx.x % C::kTeam, column = member * kVector;
    const i64 batch = batch_head / sizes.heads, head = batch_head % sizes.heads;
    query += batch * sizes.query_batch + head * sizes.query_head + column;
    key += batch * sizes.key_batch + head * sizes.key_head + column;
    value += batch * sizes.value_batch + head * sizes.value_head + column;
    bias += batch * sizes.bias_batch + head * sizes.bias_head;
    mask += batch * sizes.mask_batch + head * sizes.mask_head;
    // The cache has left L2 since the last token, so it is read early, by a length that may be stale.
    const auto count_keys = [&] {
      return C::kHasLength ? least(sizes.keys, op_max(*static_cast<const volatile i32*>(length), 1))
                           : sizes.keys;
    };
    Vector keys_read[kKeysAtOnce], values_read[kKeysAtOnce];
    const auto row_of = [](int first, int i) {
      return first + i * kStride + static_cast<int>(threadIdx.x / C::kTeam);
    };
    const auto read = [&](int i, i64 row, bool exists) {
      keys_read[i] = exists && column < C::kDepth ? load_pack<kVector>(key + row * sizes.key_row) : Vector{};
      values_read[i] =
          exists && column < C::kWidth ? load_pack<kVector>(value + row * sizes.value_row) : Vector{};
    };
    const int likely_keys = count_keys(), start = split * kTeams;
    // Whatever this run writes is read only once it has been.
    const int old_keys = C::kNewKeys < 0 ? 0 : likely_keys - C::kNewKeys;
    UNROLL for (int i = 0; i < kKeysAtOnce; ++i) {
      const i64 row = row_of(start, i);
      read(i, row, row < old_keys);
      if (C::kNewKeys >= 0 || row >= likely_keys || member % 2 != 0) continue;
      if (column < C::kDepth) fetch(key + row * sizes.key_row);
      if (column < C::kWidth) fetch(value + row * sizes.value_row);
    }
    await_previous_kernel();

    const int keys = C::kIsLengthSettled ? likely_keys : count_keys();
    const Vector asked = column < C::kDepth ? load_pack<kVector>(query) : Vector{};
    UNROLL for (int i = 0; i < kKeysAtOnce; ++i) {
      const int row = row_of(start, i);
      if (row >= old_keys && row < likely_keys) read(i, row, true);
    }
    Partial partial;
    partial.clear();
    for (int first = start; first < keys; first += kKeysAtOnce * kStride) {
      f32 scores[kKeysAtOnce], biases[kKeysAtOnce];
      bool kept[kKeysAtOnce], exists[kKeysAtOnce];
      UNROLL for (int i = 0; i < kKeysAtOnce; ++i) {
        const i64 row = row_of(first, i);
        exists[i] = row < keys;
        if (first > start || keys != likely_keys) read(i, row, exists[i]);
        biases[i] = C::kHasBias && exists[i] ? widen(bias[row * sizes.bias_column]) : -0.0F;
        kept[i] = !C::kHasMask || (exists[i] && mask[row * sizes.mask_column]);
      }
      f32 largest = partial.largest;
      UNROLL for (int i = 0; i < kKeysAtOnce; ++i) {
        f32 product = 0;
        UNROLL for (int lane = 0; lane < kVector; ++lane) product =
            fmaf(asked[lane], keys_read[i][lane], product);
        UNROLL for (int apart = 1; apart < C::kTeam; apart *= 2) product +=
            __shfl_xor_sync(~0U, product, apart);
        scores[i] = exists[i] ? (kept[i] ? product * C::scale() : C::fill()) + biases[i] : -infinity();
        largest = fmaxf(largest, scores[i]);
      }
      partial.rebase(largest);
      UNROLL for (int i = 0; i < kKeysAtOnce; ++i) {
        const f32 weight = weight_of(scores[i], largest);
        partial.total += weight;
        UNROLL for (int lane = 0; lane < kVector; ++lane) partial.mixed[lane] =
            fmaf(for_mixing(weight), values_read[i][lane], partial.mixed[lane]);
      }
    }

    partial.join_across_warp();
    if (threadIdx.x % 32 < C::kTeam) of_warps[threadIdx.x / 32][member] = partial;
    __syncthreads();
    if (threadIdx.x < 32) partial = joined(kWarps, [&](int warp) { return of_warps[warp][member]; });
    if constexpr (C::kSplits > 1) {
      if (threadIdx.x < C::kTeam) of_block[member] = partial;
      sync_cluster();
      if (split == 0 && threadIdx.x < 32)
        partial = joined(C::kSplits, [&](int other) { return *as_seen_in(other, of_block + member); });
      sync_cluster();  // a block's shared memory ends with it
    }
    if (split == 0 && threadIdx.x < C::kWidth / kVector) finish(partial, batch_head, epilogue);
  }

 private:
  static constexpr int kVector = 16 / sizeof(T), kWarps = C::kThreads / 32, kKeysAtOnce = 5;
  static constexpr int kTeams = C::kThreads / C::kTeam, kStride = kTeams * C::kSplits;
  using Vector = Pack<T, kVector>;

  DEVICE static void fetch(const T* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
  DEVICE static f32 infinity() { return __uint_as_float(0x7F800000); }
  DEVICE static f32 weight_of(f32 score, f32 largest) {
    return __expf(score - (largest == -infinity() ? 0.0F : largest));
  }
  // In a row that will be zeroed, only the total may be NaN. A NaN among the values still shows.
  DEVICE static f32 for_mixing(f32 weight) { return C::kZeroNanRows ? fmaxf(weight, 0.0F) : weight; }

  // The sums over some of the keys, with weights relative to the largest score among them.
  struct Partial {
    f32 largest, total, mixed[kVector];

    DEVICE void clear() { *this = {-infinity()}; }

    DEVICE void rebase(f32 larger) {
      const f32 decay = weight_of(largest, larger);
      largest = larger;
      total *= decay;
      UNROLL for (f32& sum : mixed) sum *= for_mixing(decay);
    }

    DEVICE void join(Partial other) {
      rebase(fmaxf(largest, other.largest));
      other.rebase(largest);
      total += other.total;
      UNROLL for (int lane = 0; lane < kVector; ++lane) mixed[lane] += other.mixed[lane];
    }

    DEVICE void join_across_warp() {
      f32 larger = largest;
      UNROLL for (int apart = C::kTeam; apart < 32; apart *= 2) larger =
          fmaxf(larger, __shfl_xor_sync(~0U, larger, apart));
      rebase(larger);
      UNROLL for (int apart = C::kTeam; apart < 32; apart *= 2) {
        total += __shfl_xor_sync(~0U, total, apart);
        UNROLL for (f32& sum : mixed) sum += __shfl_xor_sync(~0U, sum, apart);
      }
    }
  };

  // By the teams of the first warp.
  template <typename Part>
  DEVICE static Partial joined(int count, const Part& part) {
    Partial whole;
    whole.clear();
    UNROLL for (int first = 0; first < count; first += 32 / C::kTeam) {
      const int index = first + threadIdx.x / C::kTeam;
      if (index < count) whole.join(part(index));
    }
    whole.join_across_warp();
    return whole;
  }

  DEVICE static void sync_cluster() {
#if OUTPACE_CAPABILITY >= 90
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
  }

  DEVICE static const Partial* as_seen_in(int block, const Partial* own) {
#if OUTPACE_CAPABILITY >= 90
    asm volatile("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(block));
#endif
    return own;
  }

  DEVICE static void finish(Partial all, int batch_head, const Epilogue& epilogue) {
    const bool is_zeroed = C::kZeroNanRows ? !(all.total > 0) : C::kZeroMaskedRows && all.total == 0;
    UNROLL for (f32& sum : all.mixed) sum *= is_zeroed ? 0.0F : 1 / all.total;
    typename Epilogue::Columns columns;
    typename Epilogue::Cells cells;
    epilogue.fetch(columns, batch_head, threadIdx.x);
    epilogue.fetch(cells, batch_head, 0, threadIdx.x);
    epilogue.finish(all.mixed, columns, cells, batch_head, 0, threadIdx.x);
  }
};
