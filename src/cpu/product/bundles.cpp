#include "cpu/product/bundles.h"

#include <bit>
#include <cmath>

namespace outpace::cpu {
namespace {

// One channel of words that lie `stride` apart.
float channel_at(const float* words, int64_t channel, int64_t stride, bool in_pairs) {
  if (!in_pairs) return words[channel * stride];
  const auto pair = std::bit_cast<uint32_t>(words[channel / 2 * stride]);
  return std::bit_cast<float>(channel % 2 == 0 ? pair << 16 : pair & 0xFFFF0000U);
}

float plain_sum(const Bundle& bundle, const PanelProduct& product, int64_t width, int row, int64_t filter) {
  const Segments& left = product.left;
  const int64_t first = filter / bundle.filters * bundle.channels;
  const int64_t channels_of_a_tap = bundle.groups * bundle.channels;
  const int64_t channels_of_a_segment = bundle.in_pairs ? 2 * product.depth : product.depth;
  float sum = 0;
  for (int segment = 0; segment < left.count && !std::isnan(sum); ++segment) {
    const float* const input = left.starts[segment * left.rows + row] + left.offset;
    const float* const weights = product.weights + width * segment * product.depth + filter;
    for (int64_t own = first; own < channels_of_a_segment; own += channels_of_a_tap) {
      for (int64_t channel = own; channel < own + bundle.channels; ++channel)
        sum += channel_at(input, channel, 1, bundle.in_pairs) *
               channel_at(weights, channel, width, bundle.in_pairs);
    }
  }
  return sum;
}

}  // namespace

void redo_spoiled_sums(const Bundle& bundle, const PanelProduct& product, int64_t width, float* sums) {
  for (int row = 0; row < product.left.rows; ++row, sums += width) {
    for (int64_t filter = 0; filter < bundle.groups * bundle.filters; ++filter) {
      if (std::isnan(sums[filter])) sums[filter] = plain_sum(bundle, product, width, row, filter);
    }
  }
}

}  // namespace outpace::cpu
