// Convolutions and products with constant weights, by mma.sync. A block has one tile of the result. All its
// threads fill a ring of stages in shared memory, and each warp multiplies its part of the tile.
//
// With kThroughRegisters, the ring has two stages, and the block after those waits in registers. That is how
// Turing hides its loads, and where a prologue is applied.
//
// With kSplit above one, that many blocks share a tile's reduction. Each warp writes its sums to `partials`
// and raises a counter, and the last to arrive adds them all up in a fixed order.
//
// `C` holds the problem and the tiling; see cuda/lower/gemm_warps.cpp. What is read through an instance of
// it may be an argument. `Epilogue` is generated, and so is any `Prologue`.
#pragma once

#include "gemm_epilogue.cuh"
#include "gemm_feed.cuh"

template <typename C, typename T, typename Prologue, typename Epilogue>
class WarpGemm {
 public:
  using Sum = typename C::Sum;

  DEVICE static void run(const C& sizes, const T* input, const T* weights, const PlainOperands<T>& plain,
                         Sum* partials, u32* counters, const Prologue& prologue, const Epilogue& epilogue) {
    release_next_kernel();
    const u32 turn = blockIdx.x / C::kSplit, rank = blockIdx.x % C::kSplit;
    const Tile tile = tile_at(sizes, turn);
    Feed feed(sizes, input, weights, prologue, tile.group, tile.row, tile.column);
    Results results(sizes, epilogue, tile.group, tile.row + warp_row(), tile.column + warp_column());
    const int first = kBlocks * rank / C::kSplit, last = kBlocks * (rank + 1) / C::kSplit;
    const auto owns = [](int /*chunk*/, int /*row*/) { return true; };
    await_previous_kernel();
    fill_ring(feed, first, last);
    if constexpr (C::kPreparesRows) prepare_rows(sizes, epilogue, tile.row);
    if constexpr (C::kFetchesBeforeProducts) results.fetch_early(owns);

    Accumulators sums = {};
    multiply(sums, feed, first, last);
    if constexpr (C::kSplit > 1) {
      const int warp = turn * (C::kThreads / 32) + threadIdx.x / 32;
      if (!gather_partials(sums, partials + i64{warp} * C::kSplit * kWarpResults, counters + warp, rank))
        return;
    }
    if constexpr (!C::kFetchesBeforeProducts) results.fetch_early(owns);
    results.finish(sums, plain, owns, [](int /*chunk*/, int /*row*/, Sum(&)[C::kLanes]) {},
                   prepared_rows() + warp_row(), {tile.row / C::kTileRows, warp_row() / C::kWarpRows, 0});
  }

 private:
  static constexpr int kSlabs = C::kWarpRows / 16, kColumnPairs = C::kWarpColumns / 16;  // pairs of mma's 8
  static constexpr int kWarpsAcross = C::kTileColumns / C::kWarpColumns;
  static constexpr int kWarpResults = C::kWarpRows * C::kWarpColumns;
  static constexpr int kBlocks = ceil_div(C::kDepthBytes, C::kRowBytes), kSteps = C::kRowBytes / 32;

  using Feed = GemmFeed<C, T, Prologue>;
  using Results = GemmEpilogue<C, Epilogue, kSlabs, 16, C::kWarpColumns>;
  using Accumulators = typename Results::Accumulators;

  struct Tile {
    int row, group, column;
  };

  // A warp's operands for one step of 32 bytes.
  struct Fragments {
    u32 left[kSlabs][4], right[kColumnPairs][4];
  };

  DEVICE static int warp_row() { return threadIdx.x / 32 / kWarpsAcross * C::kWarpRows; }
  DEVICE static int warp_column() { return threadIdx.x / 32 % kWarpsAcross * C::kWarpColumns; }
  DEVICE static u8* stage_at(int stage) { return dynamic_shared() + stage * Feed::kStageBytes; }
  DEVICE static auto* prepared_rows() {
    return reinterpret_cast<typename Epilogue::Row*>(stage_at(C::kStages));
  }
  DEVICE static int next(int stage) { return stage + 1 == C::kStages ? 0 : stage + 1; }

  // Blocks that run together share their operands through L2: a few rows of tiles, which a wide result takes
  // as a band, column by column.
  DEVICE static Tile tile_at(const C& sizes, u32 turn) {
    constexpr u32 kColumnTiles = ceil_div(C::kColumns, C::kTileColumns), kAcross = kColumnTiles * C::kGroups;
    constexpr u32 kBand = kAcross > 16 ? 8 : 1;
    const u32 index = in_walking_order(turn, sizes.tiles, sizes.backwards);
    const u32 top = index / (kBand * kAcross) * kBand, within = index % (kBand * kAcross);
    const u32 height = kBand == 1 ? 1 : least(kBand, sizes.tiles / kAcross - top);
    return {static_cast<int>((top + within % height) * C::kTileRows),
            static_cast<int>(within / height / kColumnTiles),
            static_cast<int>(within / height % kColumnTiles * C::kTileColumns)};
  }

  DEVICE static void fill_ring(Feed& feed, int first, int last) {
    if constexpr (C::kThroughRegisters) {
      feed.fetch(first);
    } else {
      UNROLL for (int stage = 0; stage + 1 < C::kStages; ++stage) {
        feed.template copy<1>(stage_at(stage), first + stage, 0, first + stage < last);
        commit_copies();
      }
    }
  }

  // The row prologue runs while the first loads are under way. The main loop's barriers publish its results.
  DEVICE static void prepare_rows(const C& sizes, const Epilogue& epilogue, int first) {
    for (int row = threadIdx.x; row < C::kTileRows && first + row < sizes.rows; row += C::kThreads)
      epilogue.prepare(prepared_rows() + row, first + row);
  }

  // Returns once `block` is in `stage`, and no warp reads the block before it any more.
  DEVICE static void await_block(Feed& feed, int stage, int block, int last) {
    if constexpr (C::kThroughRegisters) {
      if (block < last) feed.store(stage_at(stage));
      if (block + 1 < last) feed.fetch(block + 1);
    } else {
      await_copies<C::kStages - 2>();
    }
    __syncthreads();
  }

  DEVICE static void load(Fragments& fragments, int stage, int step) {
    const int lane = threadIdx.x % 32;
    const u8* const left =
        stage_at(stage) + (swizzled<C::kRowBytes>(warp_row() + lane % 16, lane / 16) ^ 32 * step);
    const u8* const right =
        stage_at(stage) + Feed::kInputBytes +
        (swizzled<C::kRowBytes>(warp_column() + lane % 8 + lane / 16 * 8, lane / 8 % 2) ^ 32 * step);
    UNROLL for (int slab = 0; slab < kSlabs; ++slab)
        load_matrices(fragments.left[slab], left + slab * 16 * C::kRowBytes);
    UNROLL for (int pair = 0; pair < kColumnPairs; ++pair)
        load_matrices(fragments.right[pair], right + pair * 16 * C::kRowBytes);
  }

  // The host has rounded the weights.
  DEVICE static void multiply_step(Accumulators& sums, Fragments& fragments) {
    UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
      UNROLL for (u32& word : fragments.left[slab]) word = as_operand<T>(word);
      UNROLL for (int column = 0; column < 2 * kColumnPairs; ++column) {
        const u32* const right = fragments.right[column / 2] + column % 2 * 2;
        mma<T>(sums[slab] + 4 * column, fragments.left[slab], right[0], right[1]);
      }
    }
  }

  // Each step's fragments are loaded during the step before, across the ends of blocks too.
  DEVICE static void multiply(Accumulators& sums, Feed& feed, int first, int last) {
    Accumulators totals = {};
    Fragments fragments[2];
    int stage = 0, free_stage = C::kStages - 1;
    await_block(feed, stage, first, last);
    load(fragments[0], stage, 0);
    _Pragma("unroll 1") for (int block = first; block < last; ++block) {
      UNROLL for (int step = 0; step < kSteps; ++step) {
        if (step + 1 == kSteps) {
          if constexpr (!C::kThroughRegisters) commit_copies();
          free_stage = stage, stage = next(stage);
          await_block(feed, stage, block + 1, last);
        }
        load(fragments[(step + 1) % 2], stage, (step + 1) % kSteps);
        if constexpr (!C::kThroughRegisters) {
          const int ahead = block + C::kStages - 1;
          if (step + 1 < kSteps)
            feed.template copy<kSteps - 1>(stage_at(free_stage), ahead, step, ahead < last);
        }
        multiply_step(sums, fragments[step % 2]);
      }
      if constexpr (C::kBlocksInAPart > 0) {
        if ((block + 1 - first) % C::kBlocksInAPart != 0) continue;
        Results::add_to(totals, sums);
        clear(sums);
      }
    }
    if constexpr (C::kBlocksInAPart > 0) Results::add_to(sums, totals);
  }

  DEVICE static void clear(Accumulators& sums) {
    UNROLL for (auto& slab : sums) { UNROLL for (Sum& sum : slab) sum = 0; }
  }

  // Whether this warp was the last, and now has the whole sums. The counter then stands at zero again.
  DEVICE static bool gather_partials(Accumulators& sums, Sum* partials, u32* counter, int rank) {
    constexpr int kQuads = 2 * kColumnPairs;  // of a slab, for each thread
    const auto quad_of = [&](int sender, int slab, int quad) {
      return partials + sender * kWarpResults + ((slab * kQuads + quad) * 32 + threadIdx.x % 32) * 4;
    };
    UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
      UNROLL for (int quad = 0; quad < kQuads; ++quad) {
        const Sum* const own = sums[slab] + 4 * quad;
        store_pack<4>(quad_of(rank, slab, quad), {own[0], own[1], own[2], own[3]});
      }
    }
    __threadfence();
    __syncwarp();
    const bool is_last = threadIdx.x % 32 == 0 && atomicInc(counter, C::kSplit - 1) == C::kSplit - 1;
    if (__ballot_sync(~0U, is_last) == 0) return false;
    __syncwarp();
    __threadfence();
    clear(sums);
    UNROLL for (int sender = 0; sender < C::kSplit; ++sender) {
      UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
        UNROLL for (int quad = 0; quad < kQuads; ++quad) {
          const auto part = load_pack<4>(quad_of(sender, slab, quad));
          UNROLL for (int i = 0; i < 4; ++i) sums[slab][4 * quad + i] += part[i];
        }
      }
    }
    return true;
  }
};
