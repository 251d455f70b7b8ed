// The sums of a convolution's results over the pixels of each image, as far as one warp holds them.
//
// For every image that its tile touches, a warp writes one row of `partials`: the sum of each channel, and
// with two moments also that of its squares. A later kernel adds up an image's rows in a fixed order.
//
// `C` holds the problem; see cuda/lower/pooled_sums.h.
#pragma once

#include "common.cuh"

// A tile that has been moved back keeps its number, but not the columns that it repeats.
struct WarpInTile {
  int tile;  // counted along the rows
  int warp;  // counted down the tile
  int first_own_column;
};

// A thread has `Rows` rows of a unit of kLanes columns, and seven others have the warp's other rows of it.
template <typename C, int Rows>
class PooledSums {
 public:
  using Units = f32[Rows][C::kLanes];

  // `units` are as they were before being stored as `T`, and zero where the thread has none.
  template <typename T, typename Position>
  DEVICE static void store(const C& sizes, const WarpInTile& place, int group, int column, Units& units,
                           const Position& position_of) {
    UNROLL for (auto& unit : units) {
      const auto stored = Pack<T, C::kLanes>::of(unit);
      UNROLL for (int lane = 0; lane < C::kLanes; ++lane) unit[lane] = stored[lane];
    }
    const u32 top = place.tile * C::kTileRows, end = least(top + C::kTileRows, sizes.rows);
    _Pragma("unroll 1") for (u32 image = top / C::kImageRows; image * C::kImageRows < end; ++image) {
      Totals totals = {};
      UNROLL for (int row = 0; row < Rows; ++row) {
        if (C::kTilesSpanImages && position_of(row) / C::kImageRows != image) continue;
        add(totals, units[row]);
      }
      f32* const row =
          sizes.partials + i64{(place.tile + image) * C::kPoolingWarps + place.warp} * kRowLength;
      store_own(row + group * C::kColumns, column, place.first_own_column, totals,
                share_out<kTotals, 4>(totals));
      if constexpr (!C::kTilesSpanImages) break;
    }
  }

 private:
  static constexpr int kChannels = C::kGroups * C::kColumns, kRowLength = C::kMoments * kChannels;
  static constexpr int kUsed = C::kMoments * C::kLanes, kTotals = ceil_div(kUsed, 8) * 8;
  using Totals = f32[kTotals];

  DEVICE static void add(Totals& totals, const f32 (&unit)[C::kLanes]) {
    UNROLL for (int lane = 0; lane < C::kLanes; ++lane) {
      totals[lane] += unit[lane];
      if constexpr (C::kMoments > 1) totals[C::kLanes + lane] += unit[lane] * unit[lane];
    }
  }

  // In each round a thread gives half of its totals to a partner, and adds the partner's other half to its
  // own. That leaves it with an eighth of them, complete, in the first places. Returns the number of its
  // first.
  template <int Count, int Partner>
  DEVICE static int share_out(Totals& totals) {
    if constexpr (Partner == 32) {
      return 0;
    } else {
      const bool keeps_upper = (threadIdx.x & Partner) != 0;
      UNROLL for (int i = 0; i < Count / 2; ++i) {
        const f32 lower = totals[i], upper = totals[Count / 2 + i];
        totals[i] =
            (keeps_upper ? upper : lower) + __shfl_xor_sync(~0U, keeps_upper ? lower : upper, Partner);
      }
      return (keeps_upper ? Count / 2 : 0) + share_out<Count / 2, 2 * Partner>(totals);
    }
  }

  DEVICE static void store_own(f32* row, int unit_column, int first_own_column, const Totals& totals,
                               int first) {
    UNROLL for (int i = 0; i < kTotals / 8; ++i) {
      const int number = first + i, column = unit_column + number % C::kLanes;
      if (number < kUsed && column >= first_own_column && column < C::kColumns)
        row[number / C::kLanes * kChannels + column] = totals[i];
    }
  }
};
