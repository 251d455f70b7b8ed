#include <algorithm>

#include "base/model_limits.h"
#include "onnx/ops/activation.h"
#include "onnx/ops/helpers.h"
#include "onnx/ops/sliding.h"
#include "onnx/ops/table.h"

namespace outpace::onnx {
namespace {

Value convolution(const OpNode& node) {
  return add_channel_bias(convolve(node, node.input(0), node.input(1)), node.optional_input(2));
}

// The result's spatial extents. Where those are prescribed, the padding follows from them.
Shape transposed_sizes(const OpNode& node, Sliding& sliding) {
  const Value x = node.input(0);
  const int rank = sliding.rank();
  const Shape extra = node.integers("output_padding", Shape(rank, 0));
  Shape prescribed = node.integers("output_shape", {});
  if (prescribed.size() == rank + 2) prescribed.erase(prescribed.begin(), prescribed.begin() + 2);
  require(extra.size() == rank && (prescribed.empty() || prescribed.size() == rank),
          "output_padding and output_shape need one element for each spatial axis");

  Shape sizes(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = sliding.strides[axis];
    require(extra[axis] >= 0 && extra[axis] < std::max(stride, sliding.dilations[axis]),
            "output_padding must be less than the stride or the dilation");
    const int64_t stretched = element_count({x.extent(axis + 2), stride});
    const int64_t full = stretched - stride + sliding.reach(axis) + extra[axis];
    if (!prescribed.empty()) {
      sizes[axis] = prescribed[axis];
      sliding.split_padding(axis, full - element_count({sizes[axis]}));
    } else {
      if (sliding.pads_to_same()) sliding.split_padding(axis, full - stretched);
      sizes[axis] = full - sliding.before[axis] - sliding.after[axis];
    }
    require(sizes[axis] > 0, "the padding leaves no output");
  }
  return sizes;
}

// Turns [C, F / groups, taps...] into the weights of an ordinary convolution that computes every phase of
// the result, meaning its position modulo the stride, as a channel: [groups * phases * F / groups, ...].
Value phase_weights(Value weights, const Sliding& sliding, int64_t groups) {
  const int rank = sliding.rank();
  const int64_t channels = weights.extent(0) / groups;
  const int64_t filters = weights.extent(1);
  Shape split = {groups, channels, filters};
  Shape taps;
  Axes tap_axes;
  Axes order = {0};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = sliding.strides[axis];
    if (stride > 1) weights = spread(weights, axis + 2, sliding.dilations[axis]);
    taps.push_back(ceil_div(weights.extent(axis + 2), stride));
    weights = pad_axis(weights, axis + 2, 0, taps.back() * stride - weights.extent(axis + 2));
    split.insert(split.end(), {taps.back(), stride});
    tap_axes.push_back(3 + 2 * axis);
    order.push_back(4 + 2 * axis);
  }
  order.insert(order.end(), {2, 1});
  order.insert(order.end(), tap_axes.begin(), tap_axes.end());
  const Value arranged = permute(flipped(reshape(weights, split), tap_axes), order);
  return reshape(arranged, joined({{groups * element_count(sliding.strides) * filters, channels}, taps}));
}

// Moves the phases from the channels to their places in space.
Value interleave_phases(Value x, const Shape& strides, int64_t groups, int64_t filters) {
  const int rank = static_cast<int>(strides.size());
  const Shape coarse = extents_between(x, 2, x.rank());
  Axes order = {0, 1, rank + 2};
  Shape shape = {x.extent(0), groups * filters};
  for (int axis = 0; axis < rank; ++axis) {
    order.insert(order.end(), {rank + 3 + axis, 2 + axis});
    shape.push_back(coarse[axis] * strides[axis]);
  }
  return reshape(permute(reshape(x, joined({{x.extent(0), groups}, strides, {filters}, coarse})), order),
                 shape);
}

Value transposed_convolution(const OpNode& node) {
  const Value x = node.input(0);
  const int64_t groups = node.integer("group", 1);
  Sliding sliding = read_sliding(node, taps_of(node, node.input(1)));
  const int rank = sliding.rank();
  require_rank(x, rank + 2, "the input");
  require(groups > 0 && x.extent(1) % groups == 0 && node.input(1).extent(0) == x.extent(1),
          "the weights and the groups do not fit the input's channels");
  const Shape sizes = transposed_sizes(node, sliding);
  const Value weights = phase_weights(node.input(1), sliding, groups);

  // The convolution skips the positions that would be cropped in every phase.
  Conv phases = {Shape(rank, 1), {}, {}, {}, groups};
  Shape crops;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = sliding.strides[axis];
    phases.dilations.push_back(stride > 1 ? 1 : sliding.dilations[axis]);
    const int64_t overhang = (weights.extent(axis + 2) - 1) * phases.dilations[axis];
    const int64_t skipped = std::min(overhang, sliding.before[axis] / stride);
    const int64_t end = ceil_div(sliding.before[axis] + sizes[axis], stride);
    phases.pads_before.push_back(overhang - skipped);
    phases.pads_after.push_back(std::max<int64_t>(end - x.extent(axis + 2), 0));
    crops.push_back(sliding.before[axis] - skipped * stride);
  }
  const Value whole =
      interleave_phases(conv(x, weights, phases), sliding.strides, groups, node.input(1).extent(1));
  const Value y = slice(whole, joined({{0, 0}, crops}), Shape(rank + 2, 1),
                        joined({extents_between(whole, 0, 2), sizes}));
  return add_channel_bias(y, node.optional_input(2));
}

Bindings causal_convolution(const OpNode& node) {
  const Value x = node.input(0);
  require_rank(x, 3, "the input");
  const int64_t dilation = node.integer("dilation", 1);
  require(dilation > 0, "the dilation must be positive");
  require_within_limit(dilation <= 1 << 30, "the dilation is {}, and the limit is 2^30", dilation);
  const int64_t carried = element_count({node.input(1).extent(2) - 1, dilation});
  const Value history = node.has_input(3) ? concat({node.input(3), x}, 2) : pad_axis(x, 2, carried, 0);
  const Value sums =
      x.extent(2) == 0 ? x : conv(history, node.input(1), {{1}, {dilation}, {0}, {0}, x.extent(1)});
  const Value y = add_channel_bias(sums, node.optional_input(2));
  const bool activated = node.choice("activation", {"none", "silu", "swish"}) != "none";
  return {activated ? swish(y, 1) : y, slice_axis(history, 2, x.extent(2), carried)};
}

// Sums the blocks into the image one axis at a time, so that the work grows with the sum of the block's
// extents and not their product.
Value columns_to_image(const OpNode& node) {
  const Value columns = node.input(0);
  const Shape image = node.known_integers(1);
  const Sliding sliding = read_sliding(node, node.known_integers(2));
  const int rank = sliding.rank();
  require(image.size() == rank, "the image and the block differ in rank");
  const Shape padded = pad(filled(node.builder(), columns.dtype(), image, 0), sliding.before, sliding.after,
                           scalar_like(columns, 0))
                           .shape();
  Shape blocks(rank);
  for (int axis = 0; axis < rank; ++axis)
    blocks[axis] = (padded[axis] - sliding.reach(axis)) / sliding.strides[axis] + 1;

  const int64_t channels = columns.extent(1) / element_count(sliding.taps);
  Value x = reshape(columns, joined({{columns.extent(0), channels}, sliding.taps, blocks}));
  for (int axis = 0; axis < rank; ++axis) {
    const int place = rank + 1;  // of this spatial axis, once its taps are gone
    require_few_parts(sliding.taps[axis]);
    std::optional<Value> sum;
    for (int64_t tap = 0; tap < sliding.taps[axis]; ++tap) {
      const Value spaced = spread(element_at(x, 2, tap), place, sliding.strides[axis]);
      const int64_t start = tap * sliding.dilations[axis] - sliding.before[axis];
      const Value placed = pad_axis(spaced, place, start, image[axis] - start - spaced.extent(place));
      sum = sum ? *sum + placed : placed;
    }
    x = sum.value_or(x);
  }
  return x;
}

}  // namespace

OpTable convolution_ops() {
  return {
      {"CausalConvWithState", causal_convolution},
      {"Col2Im", columns_to_image},
      {"Conv", convolution},
      {"ConvTranspose", transposed_convolution},
  };
}

}  // namespace outpace::onnx
