#include "base/model_limits.h"
#include "onnx/import/ops/activation.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/sliding.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/ops/transposed_convolution.h"

namespace outpace::onnx {
namespace {

Value convolution(const OpNode& node) {
  return add_channel_bias(convolve(node, node.input(0), node.input(1)), node.optional_input(2));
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
