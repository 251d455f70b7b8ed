#include "onnx/import/ops/sliding.h"

#include <algorithm>

#include "base/model_limits.h"
#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {
namespace {

// Keeps products of these attributes within int64.
constexpr int64_t kLargestAttribute = int64_t{1} << 30;

Shape checked(Shape values, size_t count, int64_t lowest, std::string_view name) {
  require(values.size() == count, "{} has {} elements, not {}", name, values.size(), count);
  for (const int64_t value : values) {
    require(value >= lowest, "{} holds {}, which is out of range", name, value);
    require_within_limit(value <= kLargestAttribute, "{} holds {}, and the limit is 2^30", name, value);
  }
  return values;
}

}  // namespace

void Sliding::split_padding(int axis, int64_t total) {
  total = std::max<int64_t>(total, 0);
  before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

Sliding read_sliding(const OpNode& node, const Shape& taps) {
  const size_t rank = taps.size();
  const std::string_view auto_pad = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Shape pads = checked(node.integers("pads", Shape(2 * rank, 0)), 2 * rank, 0, "pads");
  if (auto_pad != "NOTSET") pads.assign(2 * rank, 0);
  const auto middle = pads.begin() + std::ssize(taps);
  return {checked(taps, rank, 1, "the kernel's shape"),
          checked(node.integers("strides", Shape(rank, 1)), rank, 1, "strides"),
          checked(node.integers("dilations", Shape(rank, 1)), rank, 1, "dilations"),
          {pads.begin(), middle},
          {middle, pads.end()},
          auto_pad};
}

Sliding sliding_over(const OpNode& node, Value x, const Shape& taps) {
  Sliding sliding = read_sliding(node, taps);
  require_rank(x, sliding.rank() + 2, "the input");
  if (!sliding.pads_to_same()) return sliding;
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const int64_t size = x.extent(axis + 2);
    const int64_t stride = sliding.strides[axis];
    sliding.split_padding(axis, round_up(size, stride) - stride + sliding.reach(axis) - size);
  }
  return sliding;
}

Shape taps_of(const OpNode& node, Value weights) {
  Shape taps = extents_between(weights, 2, weights.rank());
  require(node.integers("kernel_shape", taps) == taps, "kernel_shape differs from the shape of the weights");
  return taps;
}

Value convolve(const OpNode& node, Value x, Value weights) {
  const Sliding sliding = sliding_over(node, x, taps_of(node, weights));
  return conv(x, weights,
              {sliding.strides, sliding.dilations, sliding.before, sliding.after, node.integer("group", 1)});
}

Value add_channel_bias(Value x, const std::optional<Value>& bias) {
  if (!bias) return x;
  require(element_count(bias->shape()) == x.extent(1), "the bias does not have one element for each filter");
  return x + along_axis(*bias, 1, x.rank());
}

}  // namespace outpace::onnx
