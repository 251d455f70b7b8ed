#pragma once

#include "onnx/import/ops/op_node.h"
#include "onnx/import/ops/sampler.h"

namespace outpace::onnx {

// ONNX's RoiAlign takes the largest weighted corner, where others interpolate first.
enum class Pooling : uint8_t { average, largest_corner, largest_sample };

struct Alignment {
  Value corners;  // [region, 4], in the map's pixels
  Value images;   // [region], in range
  int64_t height, width;
  int64_t ratio;     // samples along each axis of a bin, or 0 for about one a pixel
  bool is_centered;  // whether a pixel's centre is half way between its number and the next
  Pooling pooling;
  // The part of the map that counts, if not all of it does: scalars, or a number for each region.
  LiveExtents live = LiveExtents(2);
  std::optional<Value> top = {};
};

Value aligned_regions(const OpNode& node, Value x, const Alignment& alignment);

// RoiAlign and GridSample, of an image that may be padded.
Value region_align(const OpNode& node, const LiveExtents& live);
Value grid_sample(const OpNode& node, const LiveExtents& live);

}  // namespace outpace::onnx
