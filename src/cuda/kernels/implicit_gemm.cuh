// Convolutions and products with constant weights on Hopper. One thread feeds a ring of tiles by TMA,
// in im2col mode for a convolution, and one or two warpgroups multiply them with wgmma.
//
// The host permutes the filters so that each thread's accumulators are runs of kLanes neighbouring
// channels. The epilogue then works on registers and stores whole vectors, with no trip through
// shared memory.
//
// With kSlidTaps above one, rows count the padded input's pixels, and one tile of input serves all the
// taps of a row of the filter: each tap starts reading it a few rows further on. The rows that fall in
// the padding are computed and dropped.
//
// With kKeepsWeights, all of a block's tiles have the same columns. Their weights arrive with the first tile
// and stay, so that the ring holds only input.
//
// With kMixesGroups, a sum also runs over channels of other groups, with weights of zero. A NaN or an
// infinity there makes it NaN, so sums that come out as NaN are computed again, plainly.
//
// `C` holds the problem, the tiling and mma(); see cuda/lower/implicit_gemm.cpp. What is read through
// an instance of it may be an argument. `Epilogue` is generated.
#pragma once

#include "hopper.cuh"
#include "plain_sum.cuh"

template <typename C, typename T, typename Epilogue>
class ImplicitGemm {
 public:
  DEVICE static void run(const C& sizes, const TensorMap& input, const TensorMap& weights,
                         const PlainOperands<T>& plain, const Epilogue& epilogue) {
    extern __shared__ __align__(1024) u8 shared[];
    ImplicitGemm gemm(sizes, shared);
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
  static constexpr int kColumnTiles = ceil_div(C::kColumns, C::kTileColumns);

  // A thread's results are units of kLanes columns: for each chunk of the columns, two rows of each slab.
  static constexpr int kChunks = C::kTileColumns / (4 * C::kLanes);
  static constexpr int kThreadRows = 2 * kSlabs;
  static constexpr int kUnitBytes = 32 * C::kLanes * 4;  // for a warp
  static constexpr int kKeptBytes = C::kKeepsWeights ? kBlocks * kBlockWeightBytes : 0;
  static constexpr int kPartialBytes = C::kSplit > 1 ? C::kTileRows* C::kTileColumns * 4 : 0;

  using Sum = typename C::Sum;
  using Accumulators = Sum[kSlabs][C::kTileColumns / 2];

  // What the epilogue needs for one chunk of a thread's columns.
  struct Chunk {
    Sum values[kThreadRows][C::kLanes];
    typename Epilogue::Columns columns;
    typename Epilogue::Cells cells[kThreadRows];
  };

  struct Tile {
    int row, group, column;
  };

  DEVICE explicit ImplicitGemm(const C& sizes, u8* shared)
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
    return {row_tile * C::kTileRows, static_cast<int>(index / kColumnTiles % C::kGroups),
            static_cast<int>(index % kColumnTiles * C::kTileColumns)};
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
    barrier_expect(full(stage), kInputRows * C::kRowBytes + kBlockWeightBytes);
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
            barrier_expect(full(stage_), kInputRows * C::kRowBytes);
          } else {
            load_weights(weights, stage_, tile, block);
          }
        }
        const int channel = tile.group * C::kChannels + block % C::kChannelBlocks * C::kBlockChannels;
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

  DEVICE void release(int stage) const {
    const int lane = threadIdx.x % 32;
    if constexpr (C::kMulticast > 1) {
      if (lane < C::kMulticast) cluster_barrier_arrive(in_block(empty(stage), lane));
    } else if (lane == 0) {
      barrier_arrive(empty(stage));
    }
  }

  template <int Steps>
  DEVICE void multiply_stage(Accumulators& sums, int first_row, int block, bool accumulate) const {
    // Descriptors count in sixteens of bytes.
    const u64 left = tile_descriptor<C::kRowBytes>(stage_at(stage_) + first_row * C::kRowBytes);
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
    constexpr int kSteps = C::kRowBytes / 32;
    int previous = 0;
    _Pragma("unroll 1") for (u32 block = first_block; block < last_block; ++block, advance()) {
      barrier_wait(full(stage_), phase_);
      if (C::kLastSteps != kSteps && block % C::kChannelBlocks == C::kChannelBlocks - 1) {
        multiply_stage<C::kLastSteps>(sums, first_row, block, block > first_block);
      } else {
        multiply_stage<kSteps>(sums, first_row, block, block > first_block);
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

  DEVICE static void add_to(Accumulators& totals, const Accumulators& sums) {
    UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
      UNROLL for (int i = 0; i < C::kTileColumns / 2; ++i) totals[slab][i] += sums[slab][i];
    }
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

  DEVICE static void read_unit(const Accumulators& sums, int chunk, int row, Sum (&values)[C::kLanes]) {
    UNROLL for (int lane = 0; lane < C::kLanes; ++lane) {
      values[lane] = sums[row / 2][chunk * 2 * C::kLanes + lane / 2 * 4 + row % 2 * 2 + lane % 2];
    }
  }

  DEVICE void exchange_partials(const Accumulators& sums) const {
    UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
      UNROLL for (int row = 0; row < kThreadRows; ++row) {
        Sum values[C::kLanes];
        read_unit(sums, chunk, row, values);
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

  // Infinities of both signs also count, which costs only time.
  DEVICE static bool holds_nan(const Sum (&values)[C::kLanes]) {
    Sum total = values[0];
    UNROLL for (int lane = 1; lane < C::kLanes; ++lane) total += values[lane];
    return total != total;
  }

  DEVICE void redo_unit(const PlainOperands<T>& plain, const Epilogue& epilogue, int group, u32 position,
                        int row, int vector) const {
    Sum values[C::kLanes];
    UNROLL for (int lane = 0; lane < C::kLanes; ++lane) {
      const int column = least(vector * C::kLanes + lane, C::kColumns - 1);
      values[lane] = plain_sum(sizes_, plain, position, group * C::kColumns + column);
    }
    typename Epilogue::Columns columns;
    typename Epilogue::Cells cells;
    epilogue.fetch(columns, group, vector);
    epilogue.fetch(cells, group, row, vector);
    epilogue.finish(values, columns, cells, group, row, vector);
  }

  // Branches to a copy of `work` for each index, since registers can only be picked by a constant.
  template <int First, int End, typename Work>
  DEVICE static void with_constant(int index, const Work& work) {
    if constexpr (First + 1 == End) {
      work(First);
      asm volatile("// %0" ::"n"(First));  // which keeps the copies apart
    } else if (index < (First + End) / 2) {
      with_constant<First, (First + End) / 2>(index, work);
    } else {
      with_constant<(First + End) / 2, End>(index, work);
    }
  }

  DEVICE void consume(int group, const PlainOperands<T>& plain, const Epilogue& epilogue) {
    constexpr int kTurns = C::kTakesTurns ? 2 : 1;
    const int first_row = C::kTakesTurns ? 0 : group * kSlabs * 64;
    int index = blockIdx.x / kCluster;
    if (C::kTakesTurns && group == 1) index += sizes_.tile_step, skip_tile();
    await_previous_kernel();
    for (; index < sizes_.tiles; index += kTurns * sizes_.tile_step) {
      const Tile tile = tile_at(index);
      const int top = tile.row + first_row + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
      const auto position = [&](int row) -> u32 { return top + row / 2 * 64 + row % 2 * 8; };
      const auto row_at = [&](int row) -> int {
        return position(row) - position(row) / sizes_.width * kOverhang;
      };
      const auto vector_at = [&](int chunk) {
        return tile.column / C::kLanes + chunk * 4 + static_cast<int>(threadIdx.x % 4);
      };
      const auto has_column = [&](int chunk) {
        return C::kColumns % C::kTileColumns == 0 || vector_at(chunk) * C::kLanes < C::kColumns;
      };
      const auto has_unit = [&](int chunk, int row) {
        const bool has_row = C::kWholeTiles || position(row) < sizes_.rows;
        const bool kept = kOverhang == 0 || position(row) % sizes_.width < sizes_.width - kOverhang;
        return has_row && kept && has_column(chunk) && finishes(chunk, row);
      };

      // What the epilogue reads is requested before the products, as far as registers allow.
      // Clearing what is not fetched keeps its registers from staying live around the loop.
      typename Epilogue::Columns columns[kChunks];
      typename Epilogue::Cells cells[kChunks][kThreadRows];
      const auto fetch_columns = [&](int chunk) {
        if (chunk >= kChunks) return;
        columns[chunk] = {};
        if (has_column(chunk)) epilogue.fetch(columns[chunk], tile.group, vector_at(chunk));
      };
      const auto fetch_cells = [&](int chunk) {
        if (chunk >= kChunks) return;
        UNROLL for (int row = 0; row < kThreadRows; ++row) {
          cells[chunk][row] = {};
          if (has_unit(chunk, row))
            epilogue.fetch(cells[chunk][row], tile.group, row_at(row), vector_at(chunk));
        }
      };
      UNROLL for (int chunk = 0; chunk < C::kEarlyColumns; ++chunk) fetch_columns(chunk);
      UNROLL for (int chunk = 0; chunk < C::kEarlyCells; ++chunk) fetch_cells(chunk);

      Accumulators sums, totals = {};
      if (C::kTakesTurns && index >= sizes_.tile_step) named_barrier_sync(1 + group, 256);
      int block = first_block_;
      if constexpr (C::kBlocksInAPart > 0) {
        _Pragma("unroll 1") for (; block + C::kBlocksInAPart < last_block_; block += C::kBlocksInAPart) {
          finish_products(sums, multiply(sums, first_row, block, block + C::kBlocksInAPart));
          add_to(totals, sums);
        }
      }
      const int last_stage = multiply(sums, first_row, block, last_block_);
      if constexpr (C::kTakesTurns) {
        if (index + sizes_.tile_step < sizes_.tiles) named_barrier_arrive(2 - group, 256);
        skip_tile();
      }
      finish_products(sums, last_stage);
      if constexpr (C::kBlocksInAPart > 0) add_to(sums, totals);
      if constexpr (C::kSplit > 1) exchange_partials(sums);

      u64 spoiled = 0;  // a bit for each unit
      Chunk now;
      const auto take = [&](int chunk) {
        fetch_columns(chunk + C::kEarlyColumns);
        fetch_cells(chunk + C::kEarlyCells);
        now.columns = columns[chunk];
        UNROLL for (int row = 0; row < kThreadRows; ++row) {
          now.cells[row] = cells[chunk][row];
          read_unit(sums, chunk, row, now.values[row]);
        }
      };
      const auto finish = [&](int chunk) {
        UNROLL for (int row = 0; row < kThreadRows; ++row) {
          if (!has_unit(chunk, row)) continue;
          if constexpr (C::kSplit > 1) sum_partials(chunk, row, now.values[row]);
          if (C::kMixesGroups && holds_nan(now.values[row])) spoiled |= u64{1} << (chunk * kThreadRows + row);
          epilogue.finish(now.values[row], now.columns, now.cells[row], tile.group, row_at(row),
                          vector_at(chunk));
        }
      };
      if constexpr (C::kRolls) {
        _Pragma("unroll 1") for (int chunk = 0; chunk < kChunks; ++chunk) {
          with_constant<0, kChunks>(chunk, take);
          finish(chunk);
        }
      } else {
        UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) take(chunk), finish(chunk);
      }
      if constexpr (C::kMixesGroups) {
        static_assert(kChunks * kThreadRows <= 64);
        for (; spoiled != 0; spoiled &= spoiled - 1) {
          const int unit = __ffsll(spoiled) - 1, row = unit % kThreadRows;
          redo_unit(plain, epilogue, tile.group, position(row), row_at(row), vector_at(unit / kThreadRows));
        }
        __syncwarp();
      }
    }
  }

  const C& sizes_;
  u8* shared_;
  u32 ring_;
  int rank_, first_block_, last_block_;
  int stage_ = 0, phase_ = 0;
};
