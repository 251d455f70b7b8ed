// The sums of a convolution's results over the pixels of each image, as far as one warp holds them.
//
// For every image that its tile touches, a warp writes one row of `partials`: the sum of each channel, and
// with two moments also that of its squares. A later kernel adds up an image's rows in a fixed order. It
// takes a strip of a few channels at a time, so `partials` are [moment][strip][row][channel of the strip].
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
      const int first = share_out<kTotals, 4>(totals),
                row = (place.tile + image) * C::kPoolingWarps + place.warp;
      UNROLL for (int i = 0; i < kTotals / 8; ++i) {
        const int moment = (first + i) / C::kLanes, own = column + (first + i) % C::kLanes;
        if (moment < C::kMoments && own >= place.first_own_column && own < C::kColumns)
          sizes.partials[offset_of(moment, row, group * C::kColumns + own)] = totals[i];
      }
      if constexpr (!C::kTilesSpanImages) break;
    }
  }

 private:
  static constexpr int kTotals = ceil_div(C::kMoments * C::kLanes, 8) * 8;
  using Totals = f32[kTotals];

  DEVICE static i64 offset_of(u32 moment, u32 row, u32 channel) {
    constexpr int kStrips = ceil_div(C::kGroups * C::kColumns, C::kStrip);
    return (i64{moment * kStrips + channel / C::kStrip} * C::kPartialRows + row) * C::kStrip +
           channel % C::kStrip;
  }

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
};
