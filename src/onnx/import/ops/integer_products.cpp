#include "onnx/import/ops/integer_products.h"

#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/sliding.h"

namespace outpace::onnx {
namespace {

constexpr int64_t kLongestExactSum = 256;  // 256 × 255 × 255 < 2²⁴

Value as_float(Value x) {
  require(is_float(x.dtype()) || size_of(x.dtype()) == 1, "a quantized operand cannot hold {}",
          outpace::name_of(x.dtype()));
  return cast(x, DType::f32);
}

}  // namespace

Value centered(Value x, const std::optional<Value>& zero_point) {
  return zero_point ? as_float(x) - as_float(*zero_point) : as_float(x);
}

Value integer_matmul(Value left, Value right) {
  const Value whole = matmul(left, right);  // which checks the shapes
  const int64_t length = left.extent(-1);
  if (length <= kLongestExactSum) return cast(whole, DType::i32);
  require_few_parts(length / kLongestExactSum);
  const auto part = [&](int64_t start) {
    const int64_t count = std::min(kLongestExactSum, length - start);
    return cast(matmul(slice_axis(left, left.rank() - 1, start, count),
                       slice_axis(right, std::max(right.rank() - 2, 0), start, count)),
                DType::i32);
  };
  Value sums = part(0);
  for (int64_t start = kLongestExactSum; start < length; start += kLongestExactSum) sums = sums + part(start);
  return sums;
}

// As a product of patches, since the fast methods for convolutions of floats round.
Value integer_convolution(const OpNode& node, Value x, Value weights) {
  const Value plain = convolve(node, cast(x, DType::i32), cast(weights, DType::i32));
  if (node.integer("group", 1) != 1 || element_count(plain.shape()) == 0) return plain;
  const Sliding sliding = sliding_over(node, x, taps_of(node, weights));
  const Value padded =
      pad(x, joined({{0, 0}, sliding.before}), joined({{0, 0}, sliding.after}), scalar_like(x, 0));
  const Value windows = window(padded, {sliding.taps, sliding.strides, sliding.dilations});
  const Value patches = as_matrix(move_axis(windows, 1, windows.rank() - 1), x.rank() - 1);
  const Value filters = as_matrix(move_axis(weights, 1, weights.rank() - 1), 1);
  return channels_first(reshape(integer_matmul(patches, transposed(filters)), channels_last(plain).shape()));
}

}  // namespace outpace::onnx
