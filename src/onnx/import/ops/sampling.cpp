#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/regions.h"
#include "onnx/import/ops/sampler.h"
#include "onnx/import/ops/sliding.h"
#include "onnx/import/ops/table.h"

// Operators that read an image at coordinates that are computed at run time.
namespace outpace::onnx {
namespace {

// Mirrors about the centres of the outermost pixels if corners are aligned, and else about their edges.
Value reflected(Value position, Value extent, bool aligned) {
  const double margin = aligned ? 0 : 0.5;
  const Value period = maximum(aligned ? extent - 1 : extent, 1) * 2;
  const Value phase = map(Op::rem, {map(Op::abs, {position + margin}), period});
  return map(Op::min, {phase, period - phase}) - margin;
}

Neighbours grid_neighbours(const OpNode& node, Value normalized, int64_t extent, std::optional<Value> live) {
  const bool aligned = node.flag("align_corners");
  const Value size =
      live ? cast(*live, normalized.dtype()) : scalar_like(normalized, static_cast<double>(extent));
  const std::string_view padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  Value coordinate = aligned ? (normalized + 1) / 2 * (size - 1) : ((normalized + 1) * size - 1) / 2;
  // Further out every neighbour is the border too, and an infinite coordinate would have no weights.
  if (padding == "border") coordinate = map(Op::min, {maximum(coordinate, -2.5), size + 1.5});
  const std::string_view mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  Neighbours neighbours = {{map(Op::round, {coordinate})}};
  if (mode.ends_with("linear")) neighbours = linear_neighbours(coordinate);
  if (mode.ends_with("cubic")) neighbours = cubic_neighbours(coordinate);

  if (padding == "reflection" && extent > 1) {
    for (Neighbour& neighbour : neighbours) neighbour.position = reflected(neighbour.position, size, aligned);
  }
  if (padding == "zeros") neighbours = with_zeros_outside(neighbours, size);
  for (Neighbour& neighbour : neighbours) {
    if (live) neighbour.position = map(Op::min, {neighbour.position, size - 1});
  }
  return neighbours;
}

Value affine_grid(const OpNode& node) {
  const Value theta = widened(node.input(0));
  const Shape size = node.known_integers(1);
  const int rank = static_cast<int>(size.size()) - 2;
  require(rank >= 1 && theta.shape() == Shape{size[0], rank, rank + 1}, "theta does not fit the size");
  const auto column = [&](int index) {
    return reshape(element_at(theta, 2, index), joined({{size[0]}, Shape(rank, 1), {rank}}));
  };
  Value grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const auto extent = static_cast<double>(size[axis + 2]);
    const Value doubled = iota(node.builder(), size[axis + 2], axis + 1, rank + 2, theta.dtype()) * 2;
    const Value normalized =
        node.flag("align_corners") ? doubled / std::max(extent - 1, 1.0) - 1 : (doubled + 1) / extent - 1;
    grid = grid + column(rank - 1 - axis) * normalized;
  }
  return cast(grid, node.input(0).dtype());
}

// Samples every tap of every window, as [N * offset groups, channel, tap..., position...]. The taps then are
// the channels of a pointwise convolution.
Value deformable_convolution(const OpNode& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  const Sliding sliding = sliding_over(node, x, taps_of(node, weights));
  const Shape result_shape = convolve(node, x, weights).shape();
  const int rank = sliding.rank();
  if (rank > 3) refuse("more than 3 spatial axes are not supported");
  const Shape positions(result_shape.begin() + 2, result_shape.end());
  const int64_t batch = x.extent(0);
  const int64_t sets = node.integer("offset_group", 1);
  require(sets > 0 && x.extent(1) % sets == 0, "offset_group does not divide the channels");

  const Value offsets =
      reshape(widened(node.input(2)), joined({{batch * sets, 1}, sliding.taps, {rank}, positions}));
  std::vector<Neighbours> axes;
  for (int axis = 0; axis < rank; ++axis) {
    const auto steps = [&](int64_t count, int along, int64_t step) {
      return iota(node.builder(), count, along, 2 + 2 * rank, offsets.dtype()) * static_cast<double>(step);
    };
    const Value regular = steps(sliding.taps[axis], 2 + axis, sliding.dilations[axis]) +
                          steps(positions[axis], 2 + rank + axis, sliding.strides[axis]) -
                          static_cast<double>(sliding.before[axis]);
    const Value coordinate = regular + element_at(offsets, 2 + rank, axis);
    axes.push_back(with_zeros_outside(linear_neighbours(coordinate),
                                      scalar_like(coordinate, static_cast<double>(x.extent(axis + 2)))));
    // A sample at exactly -1 is outside, and does not read the first pixel with a weight of zero.
    axes.back()[1].inside = *axes.back()[1].inside & less(-1, coordinate);
  }
  const Shape leading = {batch * sets, x.extent(1) / sets};
  const Sampler sampler = {reshape(x, joined({leading, extents_between(x, 2, x.rank())})),
                           {0, 1},
                           {},
                           joined({leading, sliding.taps, positions})};
  Value samples = cast(sampler.sample(axes), x.dtype());
  if (node.has_input(4))
    samples = samples * reshape(node.input(4), joined({{batch * sets, 1}, sliding.taps, positions}));

  const int64_t groups = node.integer("group", 1);
  const int64_t channels = weights.extent(1), taps = element_count(sliding.taps);
  const Value patches =
      permute(reshape(samples, {batch, groups, channels, taps, element_count(positions)}), {0, 1, 3, 2, 4});
  const Value filters = transposed(reshape(weights, {weights.extent(0), channels, taps}));
  const Shape ones(rank, 1), zeros(rank, 0);
  const Value product = conv(reshape(patches, joined({{batch, groups * taps * channels}, positions})),
                             reshape(filters, joined({{weights.extent(0), taps * channels}, ones})),
                             {ones, ones, zeros, zeros, groups});
  return add_channel_bias(product, node.optional_input(3));
}

}  // namespace

Value grid_sample(const OpNode& node, const LiveExtents& live) {
  const Value x = node.input(0);
  const Value grid = widened(node.input(1));
  const int rank = x.rank() - 2;
  require(rank >= 1 && grid.rank() == x.rank() && grid.extent(-1) == rank && grid.extent(0) == x.extent(0),
          "the grid does not fit the input");
  if (rank > 4) refuse("more than 4 spatial axes are not supported");
  std::vector<Neighbours> axes;
  for (int axis = 0; axis < rank; ++axis) {
    // The grid names the innermost axis first.
    const Value normalized = insert_axis(element_at(grid, rank + 1, rank - 1 - axis), 1);
    axes.push_back(grid_neighbours(node, normalized, x.extent(axis + 2),
                                   axis < live.size() ? live[axis] : std::nullopt));
  }
  const Shape shape = joined({extents_between(x, 0, 2), extents_between(grid, 1, rank + 1)});
  return cast(Sampler{x, {0, 1}, {}, shape}.sample(axes), x.dtype());
}

OpTable sampling_ops() {
  return {
      {"AffineGrid", affine_grid},
      {"DeformConv", deformable_convolution},
      {"GridSample", +[](const OpNode& node) { return grid_sample(node, {}); }},
  };
}

}  // namespace outpace::onnx
