#include "cpu/product/tile_balance.h"

#include <cmath>
#include <vector>

namespace outpace::cpu {
namespace {

// An even tile has four times the energy of a 3x3 window, so this lets errors grow sixteenfold.
constexpr float kMostImbalance = 1024;
// With filters of either size, the window of output i holds pixel max(i, kMiddle).
constexpr int kMiddle = 2;

}  // namespace

Tensor channel_strengths(const Filters& filters, const Geometry& geometry) {
  std::vector<double> sums(geometry.groups * geometry.channels);
  for (int64_t filter = 0; filter < geometry.groups * geometry.filters; ++filter) {
    double* const of_group = &sums[filter / geometry.filters * geometry.channels];
    for (int64_t row = 0; row < geometry.down.taps; ++row) {
      for (int64_t column = 0; column < geometry.across.taps; ++column) {
        const float* tap = filters.data + filter * filters.filter_stride + row * filters.row_stride +
                           column * filters.column_stride;
        for (int64_t channel = 0; channel < geometry.channels; ++channel, tap += filters.channel_stride)
          of_group[channel] += double{*tap} * *tap;
      }
    }
  }
  const double largest = std::max(std::ranges::max(sums), std::numeric_limits<double>::min());
  for (double& sum : sums) sum /= largest;
  return Tensor::of(DType::f32, {std::ssize(sums)}, sums);
}

bool is_balanced(const TilePixels& pixels, float energy, const TileWindows& windows,
                 const WeighedChannels& channels, const WordLoops& loops) {
  if (!std::isfinite(energy)) return false;
  const float least = energy / kMostImbalance;
  std::array<float, kPlanes> known;
  known.fill(-1);
  const auto energy_at = [&](int y, int x) {
    const int at = y * kPoints + x;
    return known[at] >= 0 ? known[at] : known[at] = loops.energy(pixels[at], channels);
  };
  for (int y = 0; y < windows.rows; ++y) {
    for (int x = 0; x < windows.columns; ++x) {
      // One of four pixels nearly always settles it.
      if (energy_at(std::max(y, kMiddle), std::max(x, kMiddle)) >= least) continue;
      float own = 0;
      for (int tap = 0; tap < windows.taps * windows.taps && own < least; ++tap)
        own += energy_at(y + tap / windows.taps, x + tap % windows.taps);
      if (own < least) return false;
    }
  }
  return true;
}

}  // namespace outpace::cpu
