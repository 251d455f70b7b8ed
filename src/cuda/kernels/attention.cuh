// Flash attention on tensor cores. Each warp owns 16 queries. Keys and values stream through shared memory,
// and Q, K and V are read in place.
//
// `C` holds the problem and the tiling; see cuda/lower/attention.cpp. `Products` fetches and multiplies the
// tiles, and `Epilogue` is generated. So is `Prologue`, if the bias is computed rather than read.
#pragma once

#include "attention_walk.cuh"
#include "warp_products.cuh"

// Rows are padded by one vector, which keeps their reads off each other's banks.
template <typename T, int Rows, int Columns>
struct PaddedTile {
  static constexpr int kRows = Rows, kColumns = Columns;
  static constexpr int kPitch = Columns + 16 / sizeof(T), kElements = Rows * kPitch;

  DEVICE static int at(int row, int column) { return row * kPitch + column; }
};

// What the ways of multiplying have in common.
template <typename C, typename T>
struct AttentionTiles {
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kDepth = ceil_div(C::kDepth, 16) * 16, kWidth = ceil_div(C::kWidth, 16) * 16;
  using Queries = PaddedTile<T, 16 * C::kWarps, kDepth>;

  // In mma's layout: a thread has columns 2 * (lane % 4) and the next, of rows lane / 4 and 8 below.
  using Scores = f32[C::kTileKeys / 8][4];
  using Mixed = f32[kWidth / 8][4];

  // Fills with zeros what lies beyond the tensor's rows or columns.
  template <typename Tile, int Columns>
  DEVICE static void copy_rows(T* tile, const T* source, i64 stride, int first, int count) {
    constexpr int kVectors = Tile::kColumns / kVector, kCount = Tile::kRows * kVectors,
                  kThreads = 32 * C::kWarps;
    UNROLL for (int pass = 0; pass < ceil_div(kCount, kThreads); ++pass) {
      const u32 index = pass * kThreads + threadIdx.x;
      if (kCount % kThreads != 0 && index >= kCount) break;
      const int row = index / kVectors, column = index % kVectors * kVector;
      const bool inside = first + row < count && column < Columns;
      const int bytes = inside ? least(Columns - column, kVector) * sizeof(T) : 0;
      start_copy(tile + Tile::at(row, column), source + (inside ? (first + row) * stride + column : 0),
                 bytes);
    }
  }

  // These two give the left operand of one step.
  DEVICE static void load_queries(u32 (&left)[4], const T* queries, int depth) {
    const int lane = threadIdx.x % 32;
    load_matrices(left,
                  queries + Queries::at(threadIdx.x / 32 * 16 + lane % 16, depth + lane / 16 * kVector));
  }
  DEVICE static void narrow_weights(u32 (&left)[4], const Scores& weights, int block) {
    UNROLL for (int i = 0; i < 4; ++i) {
      left[i] = narrow_pair<T>(weights[block + i / 2][i % 2 * 2], weights[block + i / 2][i % 2 * 2 + 1]);
    }
  }
};

struct NoPrologue {
  struct Fixed {};
};

template <typename C, typename T, typename Bias, typename Products, typename Prologue, typename Epilogue>
class FlashAttention {
 public:
  DEVICE static void run(const C& sizes, const T* query, const typename Products::Source& key,
                         const typename Products::Source& value, const Bias* bias, const bool* mask,
                         const i32* length, const f32* survey, const f32* peaks, const Prologue& prologue,
                         const Epilogue& epilogue) {
    u8* const shared = dynamic_shared();
    release_next_kernel();
    const Share share = share_of_block(sizes);
    const int batch_head = share.batch_head, first_query = share.query_tile * Queries::kRows;
    const i64 batch = batch_head / sizes.heads, head = batch_head % sizes.heads;
    query += batch * sizes.query_batch + head * sizes.query_head;
    bias += batch * sizes.bias_batch + head * sizes.bias_head;
    mask += batch * sizes.mask_batch + head * sizes.mask_head;
    survey += batch * sizes.survey_batch + head * sizes.survey_head;
    T* const queries = reinterpret_cast<T*>(shared);
    typename Products::Stream stream(sizes, queries + Queries::kElements, key, value, batch, head);
    if constexpr (C::kHasSurvey) {
      // The previous kernel let this one start only once the operands were written. The walk waits for it.
      asm volatile("fence.acq_rel.gpu;" ::: "memory");
    } else {
      await_previous_kernel();
    }
    const int keys = C::kHasLength ? least(sizes.keys, *length < 1 ? 1 : *length) : sizes.keys;
    Products::template copy_rows<Queries, C::kDepth>(queries, query, sizes.query_row, first_query,
                                                     sizes.queries);
    KeyWalk<C> walk(sizes, survey, peaks, first_query, keys);
    KeyTile tile = walk.next();
    stream.start(walk, tile, keys);

    const int warp_query = first_query + threadIdx.x / 32 * 16;
    BiasSource source{bias, prologue, batch_head};
    source.start(sizes, keys, warp_query);
    FlashAttention rows;
    Scores scores, biases;
    Kept kept;
    const auto read_terms = [&](KeyTile now) {
      if (C::kFewestKeys == 1 && !C::kHasSurvey && now.index + 1 < walk.tiles()) {
        source.template read<C::kTileKeys>(sizes, keys, biases, warp_query, now.index);
        read_mask<C::kTileKeys>(sizes, keys, kept, mask, warp_query, now.index * C::kTileKeys);
      } else {
        source.template read<C::kFewestKeys>(sizes, keys, biases, warp_query, now.index);
        read_mask<C::kFewestKeys>(sizes, keys, kept, mask, warp_query, now.index * C::kTileKeys);
      }
    };
    // With a survey few tiles need their terms, so those are not worth registers during the product.
    const auto weigh = [&](const KeyTile& now) {
      if (C::kHasSurvey && now.is_plain) return rows.template weigh<true>(scores, biases, kept);
      if constexpr (C::kHasSurvey) read_terms(now);
      rows.template weigh<false>(scores, biases, kept);
    };
    int turn = 0;
    KeyTile now;
    const auto acquire = [&] {
      now = tile;
      tile = walk.next();
      if constexpr (!C::kHasSurvey) read_terms(now);
      return stream.acquire(turn++, now, tile, keys);
    };
    if constexpr (C::kOverlaps) {
      // One tile's values are mixed during the next one's softmax.
      const T* values = acquire();
      Products::score(scores, queries, values);
      weigh(now);
      typename Products::Weights weights;
      Products::narrow(weights, scores);
      _Pragma("unroll 1") while (tile) {
        const T* const tile_keys = acquire();
        Products::score_and_start_mixing(scores, queries, tile_keys, rows.mixed_, weights,
                                         values + Keys::kElements);
        weigh(now);
        Products::finish_mixing(rows.mixed_, weights, scores);
        stream.release(turn - 2);
        rows.rescale();
        Products::narrow(weights, scores);
        values = tile_keys;
      }
      Products::mix(rows.mixed_, weights, values + Keys::kElements);
    } else {
      _Pragma("unroll 1") while (tile) {
        const T* const tile_keys = acquire();
        if (Products::kWarpsAreIndependent && warp_query >= sizes.queries) continue;
        Products::score(scores, queries, tile_keys);
        weigh(now);
        rows.rescale();
        Products::mix(rows.mixed_, scores, tile_keys + Keys::kElements);
        stream.release(turn - 1);
      }
    }
    __syncthreads();
    rows.finish(sizes, reinterpret_cast<f32*>(shared) + threadIdx.x / 32 * 16 * kResultPitch, batch_head,
                warp_query, epilogue);
  }

 private:
  using Queries = typename Products::Queries;
  using Keys = typename Products::Keys;
  using Values = typename Products::Values;
  using Scores = typename Products::Scores;
  using Kept = u32[C::kTileKeys / 8][4];  // the mask, laid out as the scores are
  static constexpr int kVector = Products::kVector, kWidth = Products::kWidth, kResultPitch = kWidth + 8;

  struct Share {
    int batch_head, query_tile;
  };

  // Under a causal mask the last queries have the most to do. So with a survey they start first, for as many
  // heads as the cache holds.
  DEVICE static Share share_of_block(const C& sizes) {
    if constexpr (C::kHasSurvey) {
      const u32 round = blockIdx.x / sizes.heads_together;
      return {static_cast<int>(round / sizes.query_tiles * sizes.heads_together +
                               blockIdx.x % sizes.heads_together),
              static_cast<int>(sizes.query_tiles - 1 - round % sizes.query_tiles)};
    } else {
      const u32 block = in_walking_order(blockIdx.x, gridDim.x, sizes.backwards);
      return {static_cast<int>(block / sizes.query_tiles), static_cast<int>(block % sizes.query_tiles)};
    }
  }

  DEVICE static f32 infinity() { return __uint_as_float(0x7F800000); }

  // Without a bias, scores stay unscaled until the exponential, whose argument is then one fused
  // multiply-add. A bias may be too near the largest float to be scaled before the maximum is taken off.
  static constexpr bool kScalesLate = !C::kHasBias && !C::kHasMask && C::kScaleIsPositive;

  template <bool IsPlain = false>
  DEVICE static f32 weight_of(f32 score, f32 base) {
    constexpr f32 kLog2E = 1.4426950408889634F;
    const f32 rate = C::scale() * kLog2E;
    f32 x = kScalesLate || IsPlain ? fmaf(score, rate, -base * (IsPlain ? kLog2E : rate))
                                   : (score - base) * kLog2E;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  // Calls `visit(block, i, row, column, inside)` for each `Lanes` neighbours among this thread's scores.
  template <int FewestKeys, int Lanes, typename Visit>
  DEVICE static void for_each_score(const C& sizes, int keys, int warp_query, int first_key,
                                    const Visit& visit) {
    UNROLL for (int block = 0; block < C::kTileKeys / 8; ++block) {
      UNROLL for (int i = 0; i < 4; i += Lanes) {
        const int row = least(warp_query + threadIdx.x % 32 / 4 + i / 2 * 8, sizes.queries - 1);
        const int column = first_key + block * 8 + threadIdx.x % 4 * 2 + i % 2;
        visit(block, i, i64{row}, i64{column}, block * 8 + 8 <= FewestKeys || column < keys);
      }
    }
  }

  struct BiasSource {
    static constexpr int kLanes = C::kBiasLanes;
    static constexpr bool kComputes = !kSame<Prologue, NoPrologue>;

    DEVICE static int vector_of(int block, int i) {
      return (block * 8 + threadIdx.x % 4 * 2 + i % 2) / kLanes;
    }

    DEVICE void start(const C& sizes, int keys, int warp_query) {
      if constexpr (kComputes) {
        const auto fetch = [&](int block, int i, i64 row, i64 /*column*/, bool inside) {
          fixed[block][i / kLanes] = {};
          if (inside) prologue.fetch(fixed[block][i / kLanes], batch_head, row, vector_of(block, i));
        };
        for_each_score<C::kFewestKeys, kLanes>(sizes, keys, warp_query, 0, fetch);
      }
    }

    // Keys beyond the last get a bias of minus infinity. Adding minus zero costs no instruction.
    template <int FewestKeys>
    DEVICE void read(const C& sizes, int keys, Scores& biases, int warp_query, int tile) const {
      const auto read_lanes = [&](int block, int i, i64 row, i64 column, bool inside) {
        UNROLL for (int lane = 0; lane < kLanes; ++lane) biases[block][i + lane] =
            inside ? -0.0F : -infinity();
        if (!C::kHasBias || !inside) return;
        if constexpr (kComputes) {
          prologue.compute(&biases[block][i], fixed[block][i / kLanes], batch_head, row, tile,
                           vector_of(block, i));
        } else {
          const auto pack = load_pack<kLanes>(stored + row * sizes.bias_row + column * sizes.bias_column);
          UNROLL for (int lane = 0; lane < kLanes; ++lane) biases[block][i + lane] = pack[lane];
        }
      };
      for_each_score<FewestKeys, kLanes>(sizes, keys, warp_query, tile * C::kTileKeys, read_lanes);
    }

    const Bias* stored;
    const Prologue& prologue;
    int batch_head;
    typename Prologue::Fixed fixed[C::kTileKeys / 8][4 / kLanes];  // what is the same for all tiles
  };

  template <int FewestKeys>
  DEVICE static void read_mask(const C& sizes, int keys, Kept& kept, const bool* mask, int warp_query,
                               int first_key) {
    constexpr int kLanes = C::kMaskLanes;
    const auto read = [&](int block, int i, i64 row, i64 column, bool inside) {
      const bool* const flags = mask + row * sizes.mask_row + column * sizes.mask_column;
      u32 bytes = 0;
      if (inside)
        bytes = kLanes == 2 ? *reinterpret_cast<const u16*>(flags) : *reinterpret_cast<const u8*>(flags);
      UNROLL for (int lane = 0; lane < kLanes; ++lane) kept[block][i + lane] = bytes & 0xFFU << 8 * lane;
    };
    if constexpr (C::kHasMask) for_each_score<FewestKeys, kLanes>(sizes, keys, warp_query, first_key, read);
  }

  // Turns scores into weights relative to a base, which moves to the largest score only when that has risen
  // far above it. So what was mixed before seldom needs rescaling.
  // A plain tile has neither biases nor a mask, and its scores are scaled late.
  template <bool IsPlain>
  DEVICE void weigh(Scores& scores, const Scores& biases, const Kept& kept) {
    constexpr f32 kSlack = 4;  // weights stay below e to this power
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 largest = IsPlain ? -infinity() : bases_[row];
      UNROLL for (int block = 0; block < C::kTileKeys / 8; ++block) {
        UNROLL for (int i = 2 * row; i < 2 * row + 2; ++i) {
          if constexpr (!IsPlain) {
            const f32 scaled = scores[block][i] * (kScalesLate ? 1.0F : C::scale());
            scores[block][i] = (!C::kHasMask || kept[block][i] != 0 ? scaled : C::fill()) + biases[block][i];
          }
          largest = fmaxf(largest, scores[block][i]);
        }
      }
      if constexpr (IsPlain) largest = fmaxf(largest * C::scale(), bases_[row]);
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 2));
      if (largest <= bases_[row] + (kScalesLate ? kSlack / C::scale() : kSlack)) largest = bases_[row];
      const f32 base = largest == -infinity() ? 0.0F : largest, decay = weight_of(bases_[row] - base, 0);
      bases_[row] = largest;
      totals_[row] *= decay;
      // In a row that will be zeroed, only the total may be NaN. A NaN among the values still shows.
      decays_[row] = C::kZeroNanRows ? fmaxf(decay, 0.0F) : decay;
      UNROLL for (auto& block : scores) {
        UNROLL for (int i = 2 * row; i < 2 * row + 2; ++i) totals_[row] += block[i] =
            weight_of<IsPlain>(block[i], base);
      }
    }
    if (C::kZeroNanRows && __any_sync(~0U, totals_[0] != totals_[0] || totals_[1] != totals_[1])) {
      asm volatile("" ::: "memory");  // which keeps this rare work in its branch
      UNROLL for (auto& block : scores) { UNROLL for (f32& weight : block) weight = fmaxf(weight, 0.0F); }
    }
  }

  DEVICE void rescale() {
    if (!__any_sync(~0U, decays_[0] != 1 || decays_[1] != 1)) return;
    asm volatile("" ::: "memory");  // which keeps this rare work in its branch
    UNROLL for (auto& block : mixed_) { UNROLL for (int i = 0; i < 4; ++i) block[i] *= decays_[i / 2]; }
  }

  // Passes through shared memory, so that the epilogue gets whole vectors.
  DEVICE void finish(const C& sizes, f32* results, int batch_head, int warp_query,
                     const Epilogue& epilogue) const {
    const int lane = threadIdx.x % 32;
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 total = totals_[row] + __shfl_xor_sync(~0U, totals_[row], 1);
      total += __shfl_xor_sync(~0U, total, 2);
      const bool is_zeroed = C::kZeroNanRows ? !(total > 0) : C::kZeroMaskedRows && total == 0;
      const f32 share = is_zeroed ? 0.0F : 1 / total;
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

  typename Products::Mixed mixed_ = {};
  f32 bases_[2] = {-infinity(), -infinity()};
  f32 totals_[2] = {};  // of this thread's columns
  f32 decays_[2];       // what the last tile's move of the base does to earlier weights
};
