#include "cpu/product/tile_balance.h"

#include <cmath>
#include <vector>

namespace outpace::cpu {
namespace {

// An even tile has four times the energy of a 3x3 window, so this lets errors grow sixteenfold.
constexpr float kMostImbalance = 1024;
// With filters of either size, the window of output i holds pixel max(i, kMiddle).
constexpr int kMiddle = 2;

// Of the weights of one group.
struct Census {
  std::vector<double> squares;                 // summed for each channel
  std::vector<int64_t> by_channel, by_filter;  // how many are not zero
  bool all_coarse = true;                      // multiples of 1/1024
};

Census census_of(const Filters& filters, const Geometry& geometry, int64_t group) {
  Census census{std::vector<double>(geometry.channels), std::vector<int64_t>(geometry.channels),
                std::vector<int64_t>(geometry.filters)};
  for (int64_t filter = 0; filter < geometry.filters; ++filter) {
    const float* const own = filters.data + (group * geometry.filters + filter) * filters.filter_stride;
    for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
      const float* weight = own + tap_offset(filters, geometry, tap);
      int64_t count = 0;
      for (int64_t channel = 0; channel < geometry.channels; ++channel, weight += filters.channel_stride) {
        census.squares[channel] += double{*weight} * *weight;
        census.by_channel[channel] += *weight != 0 ? 1 : 0;
        count += *weight != 0 ? 1 : 0;
        census.all_coarse = census.all_coarse && *weight * 1024 == std::round(*weight * 1024);
      }
      census.by_filter[filter] += count;
    }
  }
  return census;
}

// Whether a quarter of some filter or channel is zero. Those that are zero throughout do not count.
bool is_sparse(const Census& census, int64_t taps) {
  const auto has_gaps = [taps](const std::vector<int64_t>& counts, const std::vector<int64_t>& across) {
    const int64_t room = taps * (std::ssize(across) - std::ranges::count(across, 0));
    return std::ranges::any_of(counts, [&](int64_t count) { return count > 0 && count * 4 <= room * 3; });
  };
  return has_gaps(census.by_filter, census.by_channel) || has_gaps(census.by_channel, census.by_filter);
}

}  // namespace

Tensor channel_strengths(const Filters& filters, const Geometry& geometry) {
  std::vector<double> strengths;
  bool all_coarse = true;
  for (int64_t group = 0; group < geometry.groups; ++group) {
    const Census census = census_of(filters, geometry, group);
    if (is_sparse(census, geometry.taps())) return {DType::f32, {0}};
    all_coarse = all_coarse && census.all_coarse;
    strengths.insert(strengths.end(), census.squares.begin(), census.squares.end());
  }
  if (all_coarse) return {DType::f32, {0}};
  const double largest = std::ranges::max(strengths);
  for (double& strength : strengths) strength /= largest;
  return Tensor::of(DType::f32, {std::ssize(strengths)}, strengths);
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
