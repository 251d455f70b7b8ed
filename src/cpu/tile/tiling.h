#pragma once

#include "region/region.h"

namespace outpace::cpu {

// A Region over three loops. One of the original loops runs along the columns of a tile. The other
// parallel loops are merged into the rows, and the other reduced ones into turns, taken one at a time.
struct Tiling {
  static constexpr int kRow = 0, kColumn = 1, kTurn = 2;

  Region region;  // the turns are reduced, and the columns may be
  // The largest tile. Reduced columns that do not fit one tile leave it a single row.
  int rows = 1, columns = 1;

  bool reduces_columns() const { return region.reduced == 2; }
  int64_t row_tiles() const { return ceil_div(region.extents[kRow], rows); }
  int64_t column_tiles() const { return ceil_div(region.extents[kColumn], columns); }
};

// Whether `index` changes along `loop` other than by a fixed stride. `varies` tells which instructions change
// along it.
bool is_scattered(const Index& index, int loop, const std::vector<bool>& varies);

// Whether a reduced loop would run along the columns even if the parallel loops could fill a tile.
bool is_best_reduced_along_rows(const Region& region);

// Picks the loop that is cheapest to vectorize, and a tile that stays in the first-level cache.
Tiling tile_region(const Region& region);

}  // namespace outpace::cpu
