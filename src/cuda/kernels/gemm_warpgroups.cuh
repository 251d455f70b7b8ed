// Convolutions and products with constant weights on Hopper. One thread feeds a ring of tiles by TMA,
// in im2col mode for a convolution, and one or two warpgroups multiply them with wgmma.
//
// With kSlidTaps above one, rows count the padded input's pixels, and one tile of input serves all the
// taps of a row of the filter: each tap starts reading it a few rows further on. The rows that fall in
// the padding are computed and dropped.
//
// With kKeepsWeights, all of a block's tiles have the same columns. Their weights arrive with the first tile
// and stay, so that the ring holds only input.
//
// TMA is slow to fill the rows of a tile that lie outside a matrix, and the slowest block sets the time. So a
// tile that would overhang the result is moved back, and drops the part that it repeats. The last block of
// channels moves back likewise.
//
// With kPreparesRows, the other warps of the producer's warpgroup run the row prologue of each tile while it
// is being multiplied.
//
// `C` holds the problem, the tiling and mma(); see cuda/lower/gemm_warpgroups.cpp. What is read through
// an instance of it may be an argument. `Epilogue` is generated.
#pragma once

#include "gemm_epilogue.cuh"
#include "hopper.cuh"

template <typename C, typename T, typename Epilogue>
class WarpgroupGemm {
 public:
  DEVICE static void run(const C& sizes, const TensorMap& input, const TensorMap& weights,
                         const PlainOperands<T>& plain, const Epilogue& epilogue) {
    extern __shared__ __align__(1024) u8 shared[];
    WarpgroupGemm gemm(sizes, shared);
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), group = warp / 4;
    if (warp == kConsumers / 32 && is_elected()) {
      prefetch_map(weights);
      prefetch_map(input);
      gemm.initialize_barriers();
    }
    __syncthreads();
    if constexpr (kCluster > 1) cluster_sync();
    release_next_kernel();

    if (group == C::kWarpgroups) {
      if constexpr (C::kShiftsRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (warp == kConsumers / 32 && is_elected()) gemm.produce(input, weights);
      if constexpr (C::kPreparesRows) {
        if (warp > kConsumers / 32) gemm.prepare_rows(epilogue);
      }
    } else {
      if constexpr (C::kShiftsRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      gemm.consume(group, plain, epilogue);
    }
  }

 private:
  static constexpr int kConsumers = C::kWarpgroups * 128;
  static constexpr int kCluster = C::kSplit * C::kMulticast;
  static constexpr int kSharing = C::kTakesTurns ? 1 : C::kWarpgroups;  // warpgroups on one tile
  static constexpr int kSlabs = C::kTileRows / kSharing / 64;           // wgmma rows of each
  static constexpr int kOverhang = (C::kSlidTaps - 1) * C::kDilationX;
  static constexpr int kInputRows = C::kTileRows + kOverhang;
  static constexpr int kInputBytes = ceil_div(kInputRows * C::kRowBytes, 1024) * 1024;
  static constexpr int kWeightBytes = C::kTileColumns * C::kRowBytes;
  static constexpr int kBlockWeightBytes = C::kSlidTaps * kWeightBytes;
  static constexpr int kStageBytes = kInputBytes + (C::kKeepsWeights ? 0 : kBlockWeightBytes);
  static constexpr int kBlocks = C::kTapsZ * C::kTapsY * C::kTapsX * C::kChannelBlocks;
  static constexpr int kSteps = C::kRowBytes / 32;
  static constexpr int kRepeatedSteps =
      C::kChannelBlocks > 1 ? kSteps - C::kLastSteps : 0;  // of the last block's input
  static constexpr int kColumnTiles = ceil_div(C::kColumns, C::kTileColumns);

  using Results = GemmEpilogue<C, Epilogue, kSlabs, 64, C::kTileColumns>;
  using Sum = typename C::Sum;
  using Accumulators = typename Results::Accumulators;

  static constexpr int kChunks = Results::kChunks, kThreadRows = Results::kThreadRows;
  static constexpr int kUnitBytes = 32 * C::kLanes * 4;  // for a warp
  static constexpr int kKeptBytes = C::kKeepsWeights ? kBlocks * kBlockWeightBytes : 0;
  static constexpr int kPartialBytes = C::kSplit > 1 ? C::kTileRows* C::kTileColumns * 4 : 0;

  // A tile's prepared rows last until its epilogue has ended, which with turns is two tiles later.
  static constexpr int kPreparers = 96, kPreparedTiles = C::kTakesTurns ? 3 : 2;
  using Row = typename Epilogue::Row;

  struct Tile {
    int row, group, column;
    int repeated_rows, repeated_columns;  // its first ones, which other tiles finish
  };

  DEVICE explicit WarpgroupGemm(const C& sizes, u8* shared)
      : sizes_(sizes),
        shared_(shared),
        ring_(__cvta_generic_to_shared(shared)),
        rank_(blockIdx.x % kCluster),
        first_block_(C::kSplit > 1 ? kBlocks * rank_ / C::kSplit : 0),
        last_block_(C::kSplit > 1 ? kBlocks * (rank_ + 1) / C::kSplit : kBlocks) {}

  DEVICE u32 stage_at(int stage) const { return ring_ + stage * kStageBytes; }
  DEVICE u32 weights_at(int stage, int block) const {
    return C::kKeepsWeights ? stage_at(C::kStages) + block * kBlockWeightBytes
                            : stage_at(stage) + kInputBytes;
  }
  DEVICE u32 full(int stage) const { return stage_at(C::kStages) + kKeptBytes + kPartialBytes + 8 * stage; }
  DEVICE u32 empty(int stage) const { return full(C::kStages + stage); }
  DEVICE u32 partials_full() const { return empty(C::kStages); }

  DEVICE Row* prepared_rows(int turn) const {
    return reinterpret_cast<Row*>(shared_ + (partials_full() + 16 - ring_)) +
           turn % kPreparedTiles * C::kTileRows;
  }

  DEVICE void advance() {
    if (++stage_ == C::kStages) stage_ = 0, phase_ ^= 1;
  }

  DEVICE void skip_tile() {
    phase_ ^= (stage_ + kBlocks) / C::kStages & 1;
    stage_ = (stage_ + kBlocks) % C::kStages;
  }

  // Columns go fastest, so that blocks running together share their input through L2.
  DEVICE Tile tile_at(u32 turn) const {
    const u32 index = in_walking_order(turn, sizes_.tiles, sizes_.backwards);
    const int row_tile =
        index / (kColumnTiles * C::kGroups) * C::kMulticast + (C::kMulticast > 1 ? rank_ : 0);
    const int row = row_tile * C::kTileRows, column = index % kColumnTiles * C::kTileColumns;
    const int repeated_rows = C::kRepeatsRows ? row - least(row, sizes_.rows - loaded_rows()) : 0;
    const int repeated_columns = C::kPackedColumns % C::kTileColumns != 0
                                     ? column - least(column, C::kPackedColumns - C::kTileColumns)
                                     : 0;
    return {row - repeated_rows, static_cast<int>(index / kColumnTiles % C::kGroups),
            column - repeated_columns, repeated_rows, repeated_columns};
  }

  DEVICE int loaded_rows() const { return least(kInputRows, sizes_.rows); }

  DEVICE static bool is_short(u32 block) {
    return C::kLastSteps != kSteps && block % C::kChannelBlocks == C::kChannelBlocks - 1;
  }

  DEVICE void initialize_barriers() const {
    for (int stage = 0; stage < C::kStages; ++stage) {
      barrier_init(full(stage), 1);
      barrier_init(empty(stage), kSharing * 4 * C::kMulticast);
    }
    if constexpr (C::kSplit > 1) {
      barrier_init(partials_full(), 1);
      barrier_expect(partials_full(), kPartialBytes);
    }
    publish_barriers();
  }

  DEVICE static int weight_column(u32 block, int tap) {
    return ((block / C::kChannelBlocks * C::kSlidTaps + tap) * C::kChannelBlocks +
            block % C::kChannelBlocks) *
           C::kBlockChannels;
  }

  DEVICE void load_weights(const TensorMap& weights, int stage, const Tile& tile, int block) const {
    const int filter = tile.group * C::kPackedColumns + tile.column;
    barrier_expect(full(stage), loaded_rows() * C::kRowBytes + kBlockWeightBytes);
    UNROLL for (int tap = 0; tap < C::kSlidTaps; ++tap) {
      const u32 destination = weights_at(stage, block) + tap * kWeightBytes;
      if constexpr (C::kMulticast > 1) {
        const int share = rank_ * (C::kTileColumns / C::kMulticast);
        multicast_tile(destination + share * C::kRowBytes, weights, full(stage), weight_column(block, tap),
                       filter + share, (1 << C::kMulticast) - 1);
      } else {
        load_tile(destination, weights, full(stage), weight_column(block, tap), filter);
      }
    }
  }

  DEVICE void produce(const TensorMap& input, const TensorMap& weights) {
    // Weights do not depend on the previous kernel, so they load while it still runs.
    const Tile first = tile_at(blockIdx.x / kCluster);
    int early = least(C::kStages, last_block_ - first_block_);
    _Pragma("unroll 1") for (int stage = 0; stage < early; ++stage)
        load_weights(weights, stage, first, first_block_ + stage);
    if (C::kMulticast == 1 && blockIdx.x / kCluster < C::kGroups * kColumnTiles) {
      _Pragma("unroll 1") for (int block = first_block_ + early; block < last_block_; ++block) {
        for (int tap = 0; tap < C::kSlidTaps; ++tap) {
          prefetch_tile(weights, weight_column(block, tap), first.group * C::kPackedColumns + first.column);
        }
      }
    }
    await_previous_kernel();
    for (int index = blockIdx.x / kCluster; index < sizes_.tiles; index += sizes_.tile_step) {
      const Tile tile = tile_at(index);
      const u32 pixel = tile.row;
      const int x = pixel % sizes_.width * C::kStrideX - sizes_.pad_x;
      const int y = pixel / sizes_.width % sizes_.height * C::kStrideY - sizes_.pad_y;
      u32 image = pixel / sizes_.width / sizes_.height;
      [[maybe_unused]] int z = 0;
      if constexpr (C::kHasDepth) {
        z = image % sizes_.depth * C::kStrideZ - sizes_.pad_z;
        image = image / sizes_.depth;
      }
      _Pragma("unroll 1") for (u32 block = first_block_; block < last_block_; ++block, advance()) {
        if (early > 0) {
          --early;
        } else {
          barrier_wait(empty(stage_), phase_ ^ 1);
          if (C::kKeepsWeights && index >= sizes_.tile_step) {
            barrier_expect(full(stage_), loaded_rows() * C::kRowBytes);
          } else {
            load_weights(weights, stage_, tile, block);
          }
        }
        const int channel = tile.group * C::kChannels + block % C::kChannelBlocks * C::kBlockChannels -
                            (is_short(block) ? kRepeatedSteps * C::kBlockChannels / kSteps : 0);
        const u32 tap = block / C::kChannelBlocks;
        if constexpr (C::kHasDepth) {
          load_patches(stage_at(stage_), input, full(stage_), channel, x, y, z, image,
                       tap % C::kTapsX * C::kDilationX, tap / C::kTapsX % C::kTapsY * C::kDilationY,
                       tap / C::kTapsX / C::kTapsY * C::kDilationZ);
        } else if constexpr (C::kIm2col) {
          load_patches(stage_at(stage_), input, full(stage_), channel, x, y, image,
                       tap % C::kTapsX * C::kDilationX, tap / C::kTapsX * C::kDilationY);
        } else {
          load_tile(stage_at(stage_), input, full(stage_), channel, tile.row);
        }
      }
    }
    if constexpr (C::kMulticast > 1) {
      // The other blocks still signal this one's barriers, so it must outlive their last products.
      for (int stage = 0; stage < C::kStages; ++stage, advance()) barrier_wait(empty(stage_), phase_ ^ 1);
    }
  }

  // The preparers and a tile's consumers meet here, once its products are under way.
  DEVICE static void hand_over_rows(int turn) {
    named_barrier_sync(3 + (C::kTakesTurns ? turn % 2 : 0), kPreparers + 128 * kSharing);
  }

  // Every block that has a row prepares it, and stores the same numbers. So none waits for another.
  DEVICE void prepare_rows(const Epilogue& epilogue) const {
    await_previous_kernel();
    for (int turn = 0, index = blockIdx.x / kCluster; index < sizes_.tiles;
         index += sizes_.tile_step, ++turn) {
      const int first = tile_at(index).row;
      _Pragma("unroll 1") for (int row = threadIdx.x - kConsumers - 32; row < C::kTileRows;
                               row += kPreparers) {
        if (C::kWholeTiles || first + row < sizes_.rows)
          epilogue.prepare(prepared_rows(turn) + row, first + row);
      }
      __syncwarp();
      hand_over_rows(turn);
    }
  }

  DEVICE void release(int stage) const {
    const int lane = threadIdx.x % 32;
    if constexpr (C::kMulticast > 1) {
      if (lane < C::kMulticast) cluster_barrier_arrive(in_block(empty(stage), lane));
    } else if (lane == 0) {
      barrier_arrive(empty(stage));
    }
  }

  template <int Steps, int SkippedSteps>
  DEVICE void multiply_stage(Accumulators& sums, int first_row, int block, bool accumulate) const {
    // Descriptors count in sixteens of bytes.
    const u64 left =
        tile_descriptor<C::kRowBytes>(stage_at(stage_) + first_row * C::kRowBytes) + 2 * SkippedSteps;
    const u64 right = tile_descriptor<C::kRowBytes>(weights_at(stage_, block));
    wgmma_begin();
    UNROLL for (int tap = 0; tap < C::kSlidTaps; ++tap) {
      UNROLL for (int step = 0; step < Steps; ++step) {
        UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
          C::mma(sums[slab], left + (64 * slab + tap * C::kDilationX) * C::kRowBytes / 16 + 2 * step,
                 right + tap * kWeightBytes / 16 + 2 * step, accumulate || tap + step > 0);
        }
      }
    }
    wgmma_commit();
  }

  // Leaves the last stage's products running, and returns that stage.
  DEVICE int multiply(Accumulators& sums, int first_row, u32 first_block, u32 last_block) {
    int previous = 0;
    _Pragma("unroll 1") for (u32 block = first_block; block < last_block; ++block, advance()) {
      barrier_wait(full(stage_), phase_);
      if (is_short(block)) {
        multiply_stage<C::kLastSteps, kRepeatedSteps>(sums, first_row, block, block > first_block);
      } else {
        multiply_stage<kSteps, 0>(sums, first_row, block, block > first_block);
      }
      wgmma_wait<1>();
      if (block > first_block) release(previous);
      previous = stage_;
    }
    return previous;
  }

  DEVICE void finish_products(Accumulators& sums, int last_stage) const {
    wgmma_wait<0>();
    UNROLL for (auto& slab : sums) { UNROLL for (Sum& sum : slab) pin(sum); }
    release(last_stage);
  }

  // With a split reduction, the blocks of the cluster take turns at finishing units.
  DEVICE static int unit_number(int chunk, int row) {
    return (threadIdx.x / 32 * kChunks + chunk) * kThreadRows + row;
  }
  DEVICE bool finishes(int chunk, int row) const {
    return C::kSplit == 1 || unit_number(chunk, row) % C::kSplit == rank_;
  }

  DEVICE static int partial_offset(int chunk, int row, int sender, int quad) {
    return C::kStages * kStageBytes +
           (unit_number(chunk, row) / C::kSplit * C::kSplit + sender) * kUnitBytes + quad * 512 +
           threadIdx.x % 32 * 16;
  }

  DEVICE void exchange_partials(const Accumulators& sums) const {
    UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
      UNROLL for (int row = 0; row < kThreadRows; ++row) {
        Sum values[C::kLanes];
        Results::read_unit(sums, chunk, row, values);
        const int owner = unit_number(chunk, row) % C::kSplit;
        UNROLL for (int quad = 0; quad < C::kLanes / 4; ++quad) {
          send(in_block(ring_ + partial_offset(chunk, row, rank_, quad), owner), values + 4 * quad,
               in_block(partials_full(), owner));
        }
      }
    }
    barrier_wait(partials_full(), 0);
  }

  DEVICE void sum_partials(int chunk, int row, Sum (&values)[C::kLanes]) const {
    UNROLL for (int sender = 0; sender < C::kSplit; ++sender) {
      UNROLL for (int quad = 0; quad < C::kLanes / 4; ++quad) {
        const auto part =
            load_pack<4>(reinterpret_cast<const Sum*>(shared_ + partial_offset(chunk, row, sender, quad)));
        UNROLL for (int i = 0; i < 4; ++i) values[4 * quad + i] =
            sender == 0 ? part[i] : values[4 * quad + i] + part[i];
      }
    }
  }

  // Keeps the compiler from reading a sum before the wait for its products.
  DEVICE static void pin(f32& sum) { asm volatile("" : "+f"(sum)::"memory"); }
  DEVICE static void pin(i32& sum) { asm volatile("" : "+r"(sum)::"memory"); }

  DEVICE void consume(int group, const PlainOperands<T>& plain, const Epilogue& epilogue) {
    constexpr int kTurns = C::kTakesTurns ? 2 : 1;
    const int first_row = C::kTakesTurns ? 0 : group * kSlabs * 64,
              warp_row = first_row + threadIdx.x / 32 % 4 * 16;
    int index = blockIdx.x / kCluster;
    if (C::kTakesTurns && group == 1) index += sizes_.tile_step, skip_tile();
    await_previous_kernel();
    for (int turn = C::kTakesTurns ? group : 0; index < sizes_.tiles;
         index += kTurns * sizes_.tile_step, turn += kTurns) {
      const Tile tile = tile_at(index);
      const auto owns = [&](int chunk, int row) {
        return finishes(chunk, row) && chunk * 4 * C::kLanes >= tile.repeated_columns &&
               (!C::kRepeatsRows || warp_row + Results::row_in_warp(row) >= tile.repeated_rows);
      };
      Results results(sizes_, epilogue, tile.group, tile.row + warp_row, tile.column);
      results.fetch_early(owns);

      Accumulators sums, totals = {};
      if (C::kTakesTurns && index >= sizes_.tile_step) named_barrier_sync(1 + group, 256);
      int block = first_block_;
      if constexpr (C::kBlocksInAPart > 0) {
        _Pragma("unroll 1") for (; block + C::kBlocksInAPart < last_block_; block += C::kBlocksInAPart) {
          finish_products(sums, multiply(sums, first_row, block, block + C::kBlocksInAPart));
          Results::add_to(totals, sums);
        }
      }
      const int last_stage = multiply(sums, first_row, block, last_block_);
      if constexpr (C::kTakesTurns) {
        if (index + sizes_.tile_step < sizes_.tiles) named_barrier_arrive(2 - group, 256);
        skip_tile();
      }
      if constexpr (C::kPreparesRows) hand_over_rows(turn);
      finish_products(sums, last_stage);
      if constexpr (C::kBlocksInAPart > 0) Results::add_to(sums, totals);
      if constexpr (C::kSplit > 1) exchange_partials(sums);
      const auto complete = [&](int chunk, int row, Sum(&values)[C::kLanes]) {
        if constexpr (C::kSplit > 1) sum_partials(chunk, row, values);
      };
      results.finish(
          sums, plain, owns, complete, prepared_rows(turn) + warp_row,
          {(tile.row + tile.repeated_rows) / C::kTileRows,
           static_cast<int>(threadIdx.x / 32 % (4 * kSharing)), tile.column + tile.repeated_columns});
    }
  }

  const C& sizes_;
  u8* shared_;
  u32 ring_;
  int rank_, first_block_, last_block_;
  int stage_ = 0, phase_ = 0;
};
