// What an implicit GEMM does with one warp's sums, whichever instruction has made them.
//
// The host permutes the filters so that each thread's accumulators are runs of kLanes neighbouring
// channels. The epilogue then works on registers and stores whole vectors, with no trip through
// shared memory.
//
// With kMixesGroups, a sum also runs over channels of other groups, with weights of zero. A NaN or an
// infinity there makes it NaN, so sums that come out as NaN are computed again, plainly.
//
// `C` holds the problem; see set_tile_constants in cuda/lower/gemm_operands.h. `Epilogue` is generated.
#pragma once

#include "plain_sum.cuh"
#include "pooled_sums.cuh"

// The warp has `Columns` columns of `Slabs` slabs of 16 rows, which start `SlabPitch` rows apart.
template <typename C, typename Epilogue, int Slabs, int SlabPitch, int Columns>
class GemmEpilogue {
 public:
  using Sum = typename C::Sum;
  using Accumulators = Sum[Slabs][Columns / 2];

  // A thread's results are units of kLanes columns: for each chunk of the columns, two rows of each slab.
  static constexpr int kChunks = Columns / (4 * C::kLanes), kThreadRows = 2 * Slabs;

  DEVICE GemmEpilogue(const C& sizes, const Epilogue& epilogue, int group, int first_row, int first_column)
      : sizes_(sizes),
        epilogue_(epilogue),
        group_(group),
        top_(first_row + threadIdx.x % 32 / 4),
        first_column_(first_column) {}

  DEVICE static int row_in_warp(int row) { return threadIdx.x % 32 / 4 + rows_down(row); }

  DEVICE static void add_to(Accumulators& totals, const Accumulators& sums) {
    UNROLL for (int slab = 0; slab < Slabs; ++slab) {
      UNROLL for (int i = 0; i < Columns / 2; ++i) totals[slab][i] += sums[slab][i];
    }
  }

  DEVICE static void read_unit(const Accumulators& sums, int chunk, int row, Sum (&values)[C::kLanes]) {
    UNROLL for (int lane = 0; lane < C::kLanes; ++lane) {
      values[lane] = sums[row / 2][chunk * 2 * C::kLanes + lane / 2 * 4 + row % 2 * 2 + lane % 2];
    }
  }

  // Requests what the epilogue reads, as far as registers allow. `owns(chunk, row)` says whether this thread
  // finishes a unit.
  template <typename Owns>
  DEVICE void fetch_early(const Owns& owns) {
    UNROLL for (int chunk = 0; chunk < C::kEarlyColumns; ++chunk) fetch_columns(chunk);
    UNROLL for (int chunk = 0; chunk < C::kEarlyCells; ++chunk) fetch_cells(chunk, owns);
  }

  // `complete(chunk, row, values)` may put other sums in the place of a unit's. `prepared` is
  // what the row prologue has made, from the warp's first row on.
  template <typename T, typename Owns, typename Complete>
  DEVICE void finish(const Accumulators& sums, const PlainOperands<T>& plain, const Owns& owns,
                     const Complete& complete, const typename Epilogue::Row* prepared,
                     const WarpInTile& place) {
    u64 spoiled = 0;  // a bit for each unit
    UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
      fetch_columns(chunk + C::kEarlyColumns);
      fetch_cells(chunk + C::kEarlyCells, owns);
      RunSums runs = {};
      f32 pooled[kThreadRows][C::kLanes] = {};
      UNROLL for (int row = 0; row < kThreadRows; ++row) {
        if (!has_unit(chunk, row, owns)) continue;
        Sum values[C::kLanes];
        read_unit(sums, chunk, row, values);
        complete(chunk, row, values);
        if (C::kMixesGroups && holds_nan(values)) spoiled |= u64{1} << (chunk * kThreadRows + row);
        epilogue_.finish(values, columns_[chunk], cells_[chunk][row], group_, row_at(row), vector_at(chunk),
                         runs[row], prepared + row_in_warp(row), C::kMoments > 0 ? pooled[row] : nullptr);
      }
      if constexpr (Epilogue::kSums > 0) store_runs(runs, chunk, owns);
      if constexpr (C::kMoments > 0) {
        PooledSums<C, kThreadRows>::template store<typename Epilogue::Pooled>(
            sizes_, place, group_, vector_at(chunk) * C::kLanes, pooled,
            [&](int row) { return position(row); });
      }
    }
    if constexpr (C::kMixesGroups) {
      static_assert(kChunks * kThreadRows <= 64);
      for (; spoiled != 0; spoiled &= spoiled - 1) {
        const int unit = __ffsll(spoiled) - 1;
        redo_unit(plain, unit % kThreadRows, vector_at(unit / kThreadRows));
      }
      __syncwarp();
    }
  }

 private:
  static constexpr int kOverhang = (C::kSlidTaps - 1) * C::kDilationX;
  using RunSums = f32[kThreadRows][Epilogue::kSums > 0 ? Epilogue::kSums : 1];

  DEVICE static int rows_down(int row) { return row / 2 * SlabPitch + row % 2 * 8; }
  DEVICE u32 position(int row) const { return top_ + rows_down(row); }
  DEVICE int row_at(int row) const { return position(row) - position(row) / sizes_.width * kOverhang; }
  DEVICE int vector_at(int chunk) const {
    return first_column_ / C::kLanes + chunk * 4 + static_cast<int>(threadIdx.x % 4);
  }
  DEVICE bool has_column(int chunk) const {
    return C::kColumns % C::kTileColumns == 0 || vector_at(chunk) * C::kLanes < C::kColumns;
  }
  template <typename Owns>
  DEVICE bool has_unit(int chunk, int row, const Owns& owns) const {
    const bool has_row = C::kWholeTiles || position(row) < sizes_.rows;
    const bool kept = kOverhang == 0 || position(row) % sizes_.width < sizes_.width - kOverhang;
    return has_row && kept && has_column(chunk) && owns(chunk, row);
  }

  // A chunk is a run of columns, which four neighbouring threads share.
  template <typename Owns>
  DEVICE void store_runs(RunSums& runs, int chunk, const Owns& owns) const {
    static_assert(4 * C::kLanes == 32);
    UNROLL for (int row = 0; row < kThreadRows; ++row) {
      UNROLL for (f32& sum : runs[row]) {
        sum += __shfl_xor_sync(~0U, sum, 1);
        sum += __shfl_xor_sync(~0U, sum, 2);
      }
      if (threadIdx.x % 4 == 0 && has_unit(chunk, row, owns))
        epilogue_.store_sums(runs[row], row_at(row), vector_at(chunk));
    }
  }

  // Clearing what is not fetched keeps its registers from staying live around a loop over tiles.
  DEVICE void fetch_columns(int chunk) {
    if (chunk >= kChunks) return;
    columns_[chunk] = {};
    if (has_column(chunk)) epilogue_.fetch(columns_[chunk], group_, vector_at(chunk));
  }
  template <typename Owns>
  DEVICE void fetch_cells(int chunk, const Owns& owns) {
    if (chunk >= kChunks) return;
    UNROLL for (int row = 0; row < kThreadRows; ++row) {
      cells_[chunk][row] = {};
      if (has_unit(chunk, row, owns))
        epilogue_.fetch(cells_[chunk][row], group_, row_at(row), vector_at(chunk));
    }
  }

  // Infinities of both signs also count, which costs only time.
  DEVICE static bool holds_nan(const Sum (&values)[C::kLanes]) {
    Sum total = values[0];
    UNROLL for (int lane = 1; lane < C::kLanes; ++lane) total += values[lane];
    return total != total;
  }

  template <typename T>
  DEVICE void redo_unit(const PlainOperands<T>& plain, int row, int vector) const {
    Sum values[C::kLanes];
    UNROLL for (int lane = 0; lane < C::kLanes; ++lane) {
      const int column = least(vector * C::kLanes + lane, C::kColumns - 1);
      values[lane] = plain_sum(sizes_, plain, position(row), group_ * C::kColumns + column);
    }
    typename Epilogue::Columns columns;
    typename Epilogue::Cells cells;
    epilogue_.fetch(columns, group_, vector);
    epilogue_.fetch(cells, group_, row_at(row), vector);
    epilogue_.finish(values, columns, cells, group_, row_at(row), vector);
  }

  const C& sizes_;
  const Epilogue& epilogue_;
  int group_, top_, first_column_;
  typename Epilogue::Columns columns_[kChunks];
  typename Epilogue::Cells cells_[kChunks][kThreadRows];
};
