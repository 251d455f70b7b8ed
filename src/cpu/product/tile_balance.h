#pragma once

#include <array>

#include "cpu/product/panels.h"
#include "cpu/simd/product_loops.h"

// Winograd's method mixes all pixels of a tile, so each output's rounding error is relative to the whole
// tile, and a NaN reaches them all. That is harmless only in a balanced tile: one that is finite, and where
// no output's own window is faint beside the rest. A no-data value or the edge of a zero region unbalances
// it.
namespace outpace::cpu {

using TilePixels = std::array<const float*, kPlanes>;  // in row-major order

// For each channel, how much the filters make of it, so that the units of a channel do not matter.
// It is empty for filters that no tile suits: sparse ones, which read less than their windows, and those of
// whole numbers or coarse fractions, which count or select and may be expected to give exact sums.
Tensor channel_strengths(const Filters& filters, const Geometry& geometry);

struct TileWindows {
  int rows, columns;  // of the outputs that exist
  int taps;           // along each axis
};

// `energy` is that of all the pixels.
bool is_balanced(const TilePixels& pixels, float energy, const TileWindows& windows,
                 const WeighedChannels& channels, const WordLoops& loops);

}  // namespace outpace::cpu
