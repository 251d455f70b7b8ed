#pragma once

#include "cpu/product/geometry.h"

namespace outpace::cpu {

// Weights as the loops read them: for each group its panels, each a dense matrix of depth by width. The depth
// runs over rows of taps, taps and channels. The last panel of a group is padded with zeros to whole vectors.
class Panels {
 public:
  Panels(const Geometry& geometry, int lanes);

  int64_t count() const { return ceil_div(filters_, width_); }  // in each group
  int64_t elements() const { return groups_ * padded_filters_ * depth_; }

  int64_t first_filter(int64_t group, int64_t panel) const { return group * filters_ + panel * width_; }
  int64_t filters(int64_t panel) const { return std::min(width_, filters_ - panel * width_); }
  int64_t width(int64_t panel) const { return std::min(width_, padded_filters_ - panel * width_); }
  int vectors(int64_t panel) const { return static_cast<int>(width(panel) / lanes_); }
  int64_t start(int64_t group, int64_t panel) const {
    return (group * padded_filters_ + panel * width_) * depth_;
  }

 private:
  int64_t groups_, filters_, depth_, lanes_, width_, padded_filters_;
};

// Float32 weights anywhere in memory.
struct Filters {
  const float* data;
  int64_t filter_stride, channel_stride, row_stride, column_stride;
};

Filters strides_of_filters(const View& weights, StepKind kind);  // with no data

inline int64_t tap_offset(const Filters& filters, const Geometry& geometry, int64_t tap) {
  return tap / geometry.across.taps * filters.row_stride + tap % geometry.across.taps * filters.column_stride;
}

void pack_panel(const Filters& filters, const Geometry& geometry, const Panels& panels, int64_t group,
                int64_t panel, float* packed);
Tensor packed_panels(const Filters& filters, const Geometry& geometry, int lanes);
// The same panels in bfloat16, with the weights of two neighbouring channels in each word.
Tensor paired_panels(const Tensor& packed, const Geometry& geometry, int lanes);

// Groups with too few filters to fill a vector are bundled into wider ones, with their weights as blocks on
// the diagonal. The bundled weights are dense, by filter, channel and tap.
Geometry with_bundled_groups(Geometry geometry, int lanes);
Tensor bundled_weights(const Filters& filters, const Geometry& narrow, const Geometry& bundled);

// For a depthwise convolution: a dense matrix of taps by groups.
Tensor packed_taps(const Filters& filters, const Geometry& geometry);

}  // namespace outpace::cpu
