#pragma once

#include "onnx/import/ops/op_node.h"

namespace outpace::onnx {

// How a convolution's or a pool's kernel moves, per spatial axis.
struct Sliding {
  Shape taps, strides, dilations, before, after;
  std::string_view auto_pad;

  int rank() const { return static_cast<int>(taps.size()); }
  int64_t reach(int axis) const { return (taps[axis] - 1) * dilations[axis] + 1; }
  bool pads_to_same() const { return auto_pad.starts_with("SAME"); }
  // Shares `total` between the sides, with the odd one where auto_pad wants it.
  void split_padding(int axis, int64_t total);
};

// Reads and checks strides, dilations, pads and auto_pad, but does not yet apply the last.
Sliding read_sliding(const OpNode& node, const Shape& taps);

// The same, with the padding that auto_pad implies for `x`, which is [N, C, spatial...].
Sliding sliding_over(const OpNode& node, Value x, const Shape& taps);

// The spatial extents of [F, C, taps...], which kernel_shape may only repeat.
Shape taps_of(const OpNode& node, Value weights);

// Convolves as the node's attributes say.
Value convolve(const OpNode& node, Value x, Value weights);

Value add_channel_bias(Value x, const std::optional<Value>& bias);

}  // namespace outpace::onnx
