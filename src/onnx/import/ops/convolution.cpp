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

// Adds the taps on axis 2 of `x` into their places along the spatial axis `axis`.
// Without dilation, a stride's worth of taps lie side by side, and are one term.
Value overlapped(Value x, int rank, const Sliding& sliding, int axis, int64_t size) {
  const int64_t stride = sliding.strides[axis], taps = sliding.taps[axis];
  const int64_t together = sliding.dilations[axis] == 1 ? std::min(stride, taps) : 1;
  const int place = rank + 1;  // of this spatial axis, once its taps are gone
  require_few_parts(ceil_div(taps, together));
  std::optional<Value> sum;
  for (int64_t tap = 0; tap < taps; tap += together) {
    const Value some = slice_axis(x, 2, tap, std::min(together, taps - tap));
    const Value side_by_side = move_axis(pad_axis(some, 2, 0, stride - some.extent(2)), 2, place + 1);
    Shape shape = side_by_side.shape();
    shape[place] = element_count({shape[place], stride});
    shape.erase(shape.begin() + place + 1);
    const int64_t start = tap * sliding.dilations[axis] - sliding.before[axis];
    const Value placed = pad_axis(reshape(side_by_side, shape), place, start, size - start - shape[place]);
    sum = sum ? *sum + placed : placed;
  }
  return sum.value_or(x);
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
    x = overlapped(x, rank, sliding, axis, image[axis]);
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
