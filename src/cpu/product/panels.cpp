#include "cpu/product/panels.h"

#include <cstring>

#include "base/parallel.h"
#include "cpu/simd/product_loops.h"
#include "cpu/weight_rounding.h"

namespace outpace::cpu {
namespace {

// Four floats at any address, which every processor has registers for.
using Quad = float __attribute__((vector_size(16)));
constexpr int64_t kQuad = 4;

Quad quad_at(const float* address) {
  Quad quad;
  std::memcpy(&quad, address, sizeof quad);
  return quad;
}

void store_quad(float* address, Quad quad) { std::memcpy(address, &quad, sizeof quad); }

void transpose_quads(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const Quad a = quad_at(from), b = quad_at(from + from_stride);
  const Quad c = quad_at(from + 2 * from_stride), d = quad_at(from + 3 * from_stride);
  const Quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5),
             ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5),
             cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  store_quad(to, __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5));
  store_quad(to + to_stride, __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7));
  store_quad(to + 2 * to_stride, __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5));
  store_quad(to + 3 * to_stride, __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7));
}

// One tap of some filters and channels, into rows of `width`.
void copy_block(const float* from, const Filters& source, int64_t filters, int64_t channels, float* to,
                int64_t width) {
  const int64_t filter_stride = source.filter_stride;
  const int64_t channel_stride = source.channel_stride;
  for (int64_t filter = 0; filter < filters; filter += kQuad, from += kQuad * filter_stride, to += kQuad) {
    const int64_t count = std::min(kQuad, filters - filter);
    int64_t channel = 0;
    if (count == kQuad && filter_stride == 1) {
      for (; channel < channels; ++channel)
        store_quad(to + channel * width, quad_at(from + channel * channel_stride));
    } else if (count == kQuad && channel_stride == 1) {
      for (; channel + kQuad <= channels; channel += kQuad)
        transpose_quads(from + channel, filter_stride, to + channel * width, width);
    }
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t rest = channel; rest < channels; ++rest)
        to[rest * width + i] = from[i * filter_stride + rest * channel_stride];
    }
  }
}

void for_each_panel(const Geometry& geometry, const Panels& panels,
                    const std::function<void(int64_t group, int64_t panel)>& visit) {
  constexpr int64_t kElementsPerTask = 1 << 17;
  const int64_t grain = kElementsPerTask / (geometry.depth() * panels.width(0));
  parallel_ranges(geometry.groups * panels.count(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) visit(i / panels.count(), i % panels.count());
  });
}

}  // namespace

Panels::Panels(const Geometry& geometry, int lanes)
    : groups_(geometry.groups),
      filters_(geometry.filters),
      depth_(geometry.depth()),
      lanes_(lanes),
      width_(int64_t{kPanelVectors} * lanes),
      padded_filters_(round_up(geometry.filters, lanes)) {}

Filters strides_of_filters(const View& weights, StepKind kind) {
  const Shape& strides = weights.strides;
  if (kind == StepKind::matmul) return {nullptr, strides[1], strides[0], 0, 0};
  return {nullptr, strides[0], strides[1], strides.size() == 4 ? strides[2] : 0, strides.back()};
}

void pack_panel(const Filters& filters, const Geometry& geometry, const Panels& panels, int64_t group,
                int64_t panel, float* packed) {
  // A few channels at a time, whose source and result both stay in the first-level cache.
  constexpr int64_t kChannelsAtOnce = 32;
  const int64_t width = panels.width(panel);
  const int64_t count = panels.filters(panel);
  const float* first = filters.data + panels.first_filter(group, panel) * filters.filter_stride;
  if (count < width) std::fill_n(packed, geometry.depth() * width, 0.0F);
  for (int64_t channel = 0; channel < geometry.channels; channel += kChannelsAtOnce) {
    const int64_t channels = std::min(kChannelsAtOnce, geometry.channels - channel);
    for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
      const float* from = first + channel * filters.channel_stride + tap_offset(filters, geometry, tap);
      float* to = packed + (tap * geometry.channels + channel) * width;
      copy_block(from, filters, count, channels, to, width);
    }
  }
}

Tensor packed_panels(const Filters& filters, const Geometry& geometry, int lanes) {
  const Panels panels(geometry, lanes);
  Tensor packed(DType::f32, {panels.elements()});
  for_each_panel(geometry, panels, [&](int64_t group, int64_t panel) {
    pack_panel(filters, geometry, panels, group, panel, packed.data<float>() + panels.start(group, panel));
  });
  return packed;
}

Tensor paired_panels(const Tensor& packed, const Geometry& geometry, int lanes) {
  const Panels panels(geometry, lanes);
  Tensor paired(DType::bf16, {panels.elements()});
  for_each_panel(geometry, panels, [&](int64_t group, int64_t panel) {
    const int64_t width = panels.width(panel);
    std::vector<uint16_t> rounded(geometry.depth() * width);
    round_filters({.shape = {width, geometry.channels, geometry.taps()},
                   .strides = {1, width, geometry.channels * width}},
                  packed.data<float>() + panels.start(group, panel), rounded.data());
    const uint16_t* from = rounded.data();
    uint16_t* to = paired.data<uint16_t>() + panels.start(group, panel);
    for (int64_t step = 0; step < geometry.depth(); step += 2, from += 2 * width) {
      for (int64_t i = 0; i < width; ++i) {
        *to++ = from[i];
        *to++ = from[width + i];
      }
    }
  });
  return paired;
}

Geometry with_bundled_groups(Geometry geometry, int lanes) {
  int64_t bundle = std::max<int64_t>(lanes / geometry.filters, 1);
  while (geometry.groups % bundle != 0) --bundle;
  geometry.groups /= bundle;
  geometry.channels *= bundle;
  geometry.filters *= bundle;
  return geometry;
}

Tensor bundled_weights(const Filters& filters, const Geometry& narrow, const Geometry& bundled) {
  Tensor weights = Tensor::zeros(DType::f32, {bundled.groups * bundled.filters, bundled.depth()});
  for (int64_t filter = 0; filter < narrow.groups * narrow.filters; ++filter) {
    const int64_t block = filter % bundled.filters / narrow.filters;
    float* to = weights.data<float>() + filter * bundled.depth() + block * narrow.depth();
    for (int64_t channel = 0; channel < narrow.channels; ++channel) {
      const float* from = filters.data + filter * filters.filter_stride + channel * filters.channel_stride;
      for (int64_t tap = 0; tap < narrow.taps(); ++tap) *to++ = from[tap_offset(filters, narrow, tap)];
    }
  }
  return weights;
}

Tensor packed_taps(const Filters& filters, const Geometry& geometry) {
  Tensor packed(DType::f32, {geometry.taps() * geometry.groups});
  auto* to = packed.data<float>();
  for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
    const float* from = filters.data + tap_offset(filters, geometry, tap);
    for (int64_t group = 0; group < geometry.groups; ++group) *to++ = from[group * filters.filter_stride];
  }
  return packed;
}

}  // namespace outpace::cpu
