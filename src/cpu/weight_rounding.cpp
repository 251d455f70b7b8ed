#include "cpu/weight_rounding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/parallel.h"

namespace outpace::cpu {
namespace {

// Each choice depends on the last one of its filter, so vectors run over filters.
constexpr int64_t kFiltersAtOnce = 16;

template <typename T>
using PerFilter = std::array<T, kFiltersAtOnce>;

// The errors of some filters so far.
class RoundingErrors {
 public:
  void begin_channel() { of_channel_ = {}; }

  // Minimizes the squares of a weight's error, of its channel's and of its filter's, the last two scaled by
  // their pulls. More pull would gain little, and cost accuracy on inputs of both signs.
  PerFilter<uint32_t> round(PerFilter<float> weights) {
    constexpr float kChannelPull = 0.5F, kFilterPull = 0.05F, kAll = 1 + kChannelPull + kFilterPull;
    PerFilter<uint32_t> rounded;
    for (int64_t i = 0; i < kFiltersAtOnce; ++i) {
      const auto error_of = [&](uint32_t bits) { return std::bit_cast<float>(bits << 16) - weights[i]; };
      const auto bits = std::bit_cast<uint32_t>(weights[i]);
      const uint32_t inward = bits >> 16, outward = (bits + 0xFFFFU) >> 16;
      const float pull = kChannelPull / kAll * of_channel_[i] + kFilterPull / kAll * of_filter_[i];
      rounded[i] = std::abs(error_of(outward) + pull) < std::abs(error_of(inward) + pull) ? outward : inward;
      of_channel_[i] += error_of(rounded[i]);
      of_filter_[i] += error_of(rounded[i]);
    }
    return rounded;
  }

 private:
  PerFilter<float> of_channel_ = {}, of_filter_ = {};
};

Shape offsets_of_taps(const View& filters) {
  Shape offsets = {filters.offset};
  for (size_t axis = 2; axis < filters.shape.size(); ++axis) {
    Shape inner;
    for (const int64_t offset : offsets) {
      for (int64_t tap = 0; tap < filters.shape[axis]; ++tap)
        inner.push_back(offset + tap * filters.strides[axis]);
    }
    offsets = std::move(inner);
  }
  return offsets;
}

}  // namespace

void round_filters(const View& filters, const float* weights, uint16_t* rounded) {
  const Shape taps = offsets_of_taps(filters);
  parallel_if_slow(ceil_div(filters.shape[0], kFiltersAtOnce), [&](int64_t block) {
    const int64_t first = block * kFiltersAtOnce, count = std::min(kFiltersAtOnce, filters.shape[0] - first);
    const int64_t filter_stride = filters.strides[0];
    RoundingErrors errors;
    PerFilter<float> finite = {};
    for (int64_t channel = 0; channel < filters.shape[1]; ++channel) {
      errors.begin_channel();
      for (const int64_t tap : taps) {
        const int64_t start = first * filter_stride + channel * filters.strides[1] + tap;
        for (int64_t i = 0; i < count; ++i) {
          const float weight = weights[start + i * filter_stride];
          finite[i] = std::isfinite(weight) ? weight : 0;
        }
        const PerFilter<uint32_t> bits = errors.round(finite);
        for (int64_t i = 0; i < count; ++i) {
          const int64_t place = start + i * filter_stride;
          rounded[place] = std::isfinite(weights[place]) ? bits[i] : to_bf16(weights[place]);
        }
      }
    }
  });
}

}  // namespace outpace::cpu
