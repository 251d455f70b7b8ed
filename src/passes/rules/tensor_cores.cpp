// Tensor cores read channels eight at a time, so a convolution over a few channels wastes most of them.
// Moving a block of pixels at each stride into the channels gives a deeper one with fewer taps.
//
// The blocks cover a window exactly, because a weight of zero beyond it would let a NaN in. Where the stride
// does not divide the window they overlap, and share the weights of their common pixels. Bytes have no NaN,
// so their blocks just reach beyond the window.

#include <algorithm>
#include <numeric>

#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int64_t kChannelMultiple = 8, kByteMultiple = 16;
constexpr int64_t kThinChannels = 4;
constexpr int64_t kThinPatchChannels = 15;

// Windows of [N, C, positions..., taps...] become [N, taps..., C, positions...].
Axes taps_before_channels(int spatial_axes) {
  Axes order(2 + 2 * spatial_axes);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - spatial_axes, order.end());
  return order;
}

bool is_thin(Value x, const Shape& taps, const Conv& geometry) {
  const Shape none(taps.size(), 0);
  const bool cuts_patches =
      geometry.strides == taps && geometry.pads_before == none && geometry.pads_after == none;
  return x.extent(1) <= (cuts_patches ? kThinPatchChannels : kThinChannels);
}

// Adds channels of zeros, up to a number that tensor cores read at a time.
Value with_padded_channels(Value x) {
  Shape more(x.rank());
  more[1] = round_up(x.extent(1), is_byte(x.dtype()) ? kByteMultiple : kChannelMultiple) - x.extent(1);
  return pad(x, Shape(x.rank()), more, x.builder->scalar(x.dtype(), 0));
}

// Turns [lead, C, H, W] into [lead, (dy, dx, c), rows, columns], with zeros wherever that reads outside.
// Likewise for one axis or three.
Value blocks_as_channels(Value x, const Shape& block, const Shape& strides, const Shape& pads,
                         const Shape& counts) {
  const Value zero = x.builder->scalar(x.dtype(), 0);
  const int axes = x.rank() - 2;
  Shape before(x.rank()), after(x.rank()), deep{x.extent(0), x.extent(1) * element_count(block)};
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t reach = (counts[axis] - 1) * strides[axis] + block[axis];
    before[2 + axis] = pads[axis];
    after[2 + axis] = std::max<int64_t>(reach - pads[axis] - x.extent(2 + axis), 0);
    deep.push_back(counts[axis]);
  }
  Value blocks = pad(x, before, after, zero);
  if (const Shape ones(axes, 1); strides != ones)
    blocks = reshape(permute(window(blocks, {block, strides, ones}), taps_before_channels(axes)), deep);
  return with_padded_channels(blocks);
}

// The share of each tap's weight that each of the blocks over it gets, laid along `axis` of the weights.
Value shares_of_taps(Value weights, int axis, int64_t block, int64_t stride) {
  Shape shape(weights.rank(), 1);
  shape[axis] = weights.extent(axis);
  std::vector<double> shares(shape[axis], 1);
  for (int64_t start = stride; start + block <= shape[axis]; start += stride)
    std::fill_n(shares.begin() + start, block - stride, 0.5);
  return weights.builder->constant(Tensor::of(weights.dtype(), shape, shares));
}

Proposal deepen_thin_conv(Rewrite& rewrite, Value root) {
  const bool has_bytes = is_byte(root.input(0).dtype());
  if (!is_float(root.dtype()) && !has_bytes) return std::nullopt;
  const Value x = root.input(0), weights = root.input(1);
  const auto geometry = attributes_of<Conv>(root);
  const Shape all = weights.shape(), taps(all.begin() + 2, all.end());
  const Shape ones(taps.size(), 1), zeros(taps.size(), 0);
  if (geometry.groups != 1 || geometry.dilations != ones || !is_thin(x, taps, geometry)) return std::nullopt;
  // Without a stride this only pads the channels, which may cost a step, so it is kept to images.
  if (!rewrite.is_constant(weights) || (geometry.strides == ones && root.rank() != 4)) return std::nullopt;
  Shape block = zeros, block_taps = zeros, positions = zeros;
  Value shared = weights;
  for (int axis = 0; axis < std::ssize(taps); ++axis) {
    const int64_t stride = geometry.strides[axis];
    block_taps[axis] = has_bytes ? ceil_div(taps[axis], stride) : std::max<int64_t>(taps[axis] / stride, 1);
    block[axis] = has_bytes ? std::min(stride, taps[axis]) : taps[axis] - (block_taps[axis] - 1) * stride;
    if (block[axis] > stride) shared = shared * shares_of_taps(weights, 2 + axis, block[axis], stride);
    positions[axis] = root.extent(2 + axis) + block_taps[axis] - 1;
  }
  const Value deep_x = blocks_as_channels(x, block, geometry.strides, geometry.pads_before, positions);
  const Value deep_weights = blocks_as_channels(shared, block, geometry.strides, zeros, block_taps);
  return conv(deep_x, deep_weights, {ones, ones, zeros, zeros});
}

// Along one axis or three, all the taps become channels, if they are few enough.
Proposal unfold_thin_conv(Rewrite& rewrite, Value root) {
  constexpr int64_t kMostPatchElements = 128;
  const Value x = root.input(0), weights = root.input(1);
  const auto geometry = attributes_of<Conv>(root);
  const Shape all = weights.shape(), taps(all.begin() + 2, all.end()), result = root.shape();
  const int64_t depth = x.extent(1) * element_count(taps);
  if ((root.rank() != 3 && root.rank() != 5) || !is_float(x.dtype()) || geometry.groups != 1 ||
      x.extent(1) > kThinChannels || element_count(taps) == 1 ||
      depth > std::min(kMostPatchElements, 4 * root.extent(1)) || !rewrite.is_constant(weights))
    return std::nullopt;
  const Value zero = x.builder->scalar(x.dtype(), 0);
  Shape before = {0, 0}, after = {0, 0};
  before.insert(before.end(), geometry.pads_before.begin(), geometry.pads_before.end());
  after.insert(after.end(), geometry.pads_after.begin(), geometry.pads_after.end());
  const auto deepened = [&](Value patches, Shape shape) {
    shape[1] = depth;
    return with_padded_channels(reshape(patches, shape));
  };
  const Value windows = window(pad(x, before, after, zero), {taps, geometry.strides, geometry.dilations});
  const Value patches = permute(windows, root.rank() == 3 ? Axes{0, 1, 3, 2} : Axes{0, 1, 5, 6, 7, 2, 3, 4});
  Shape pointwise(all.size(), 1);
  pointwise[0] = all[0];
  const Shape ones(taps.size(), 1), zeros(taps.size(), 0);
  return conv(deepened(patches, result), deepened(weights, pointwise), {ones, ones, zeros, zeros});
}

}  // namespace

Family tensor_core_rules() {
  return {"tensor-cores",
          {{"unfold-thin-conv", unfold_thin_conv, Roots(Kind::conv)},
           {"deepen-thin-conv", deepen_thin_conv, Roots(Kind::conv)}}};
}

}  // namespace outpace::passes
