#include "ir/integer_products.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace outpace {
namespace {

constexpr double kMiddle = 128;

bool is_everywhere(Value x, double number, const Folder& fold) {
  const std::optional<Tensor> known = fold(x);
  return known && std::ranges::all_of(known->integers(),
                                      [&](int64_t each) { return static_cast<double>(each) == number; });
}

// These two give an int32 zero point, and none if it is zero.
Integers with_plain_zero_point(Integers x, bool changes_sign, const Folder& fold) {
  if (!is_byte(x.numbers.dtype()))
    fail(ErrorKind::invalid_model, "a quantized operand cannot hold {}", name_of(x.numbers.dtype()));
  if (!x.zero_point && !changes_sign) return x;
  Value zero_point =
      x.zero_point ? cast(*x.zero_point, DType::i32) : x.numbers.builder->scalar(DType::i32, 0);
  if (changes_sign) {
    zero_point = zero_point + (x.numbers.dtype() == DType::i8 ? kMiddle : -kMiddle);
    x.numbers = with_other_sign(x.numbers);
  }
  return {x.numbers, is_everywhere(zero_point, 0, fold) ? std::nullopt : std::optional(zero_point)};
}

// After a ReLU, int8 has the zero point -128, and as uint8 it needs none.
Integers as_input(Integers x, const Folder& fold) {
  const double middle = x.numbers.dtype() == DType::i8 ? -kMiddle : kMiddle;
  return with_plain_zero_point(x, x.zero_point && is_everywhere(*x.zero_point, middle, fold), fold);
}

Integers as_weights(Integers x, const Folder& fold) {
  return with_plain_zero_point(x, x.numbers.dtype() == DType::u8, fold);
}

Value sum_along(Value bytes, Axes axes) { return reduce(Op::add, cast(bytes, DType::i32), std::move(axes)); }

}  // namespace

Value Integers::centered() const {
  return zero_point ? cast(numbers, DType::f32) - cast(*zero_point, DType::f32) : cast(numbers, DType::f32);
}

Value with_other_sign(Value bytes) {
  const bool is_signed = bytes.dtype() == DType::i8;
  return cast(cast(bytes, DType::f32) + (is_signed ? kMiddle : -kMiddle), is_signed ? DType::u8 : DType::i8);
}

// sum((x - a) * (w - b)) is sum(x * w) - a * sum(w) - b * (sum(x) - a * depth).
Value integer_matmul(Integers left, Integers right, const Folder& fold) {
  left = as_input(left, fold);
  right = as_weights(right, fold);
  const Value whole = matmul(left.numbers, right.numbers);  // which checks the shapes
  const int64_t depth = left.numbers.extent(-1);
  const Value x = left.numbers.rank() == 1 ? reshape(left.numbers, {1, depth}) : left.numbers;
  const Value w = right.numbers.rank() == 1 ? reshape(right.numbers, {depth, 1}) : right.numbers;
  Value sums = matmul(x, w);
  if (left.zero_point) sums = sums - *left.zero_point * sum_along(w, {w.rank() - 2});
  if (right.zero_point) {
    Value rows = sum_along(x, {x.rank() - 1});
    if (left.zero_point) rows = rows - *left.zero_point * static_cast<double>(depth);
    sums = sums - *right.zero_point * rows;
  }
  return reshape(sums, whole.shape());
}

Value integer_conv(Integers x, Integers weights, Conv conv, const Folder& fold) {
  if (x.zero_point && element_count(x.zero_point->shape()) != 1)
    fail(ErrorKind::invalid_model, "a convolution's input must have one zero point");
  x = as_input(x, fold);
  weights = as_weights(weights, fold);
  const Shape shape = outpace::conv(x.numbers, weights.numbers, conv).shape();  // which checks the shapes
  const int rank = x.numbers.rank();
  if (x.zero_point) {
    // A convolution pads with zeros, which would count as the zero point's negative.
    Shape before(rank, 0), after(rank, 0);
    std::swap_ranges(conv.pads_before.begin(), conv.pads_before.end(), before.begin() + 2);
    std::swap_ranges(conv.pads_after.begin(), conv.pads_after.end(), after.begin() + 2);
    x.numbers = pad(x.numbers, before, after, cast(reshape(*x.zero_point, {}), x.numbers.dtype()));
  }
  const auto by_filter = [&](Value each) {
    Shape along(rank, 1);
    along[1] = element_count(each.shape());
    return reshape(each, along);
  };
  Axes within(rank - 1);
  std::iota(within.begin(), within.end(), 1);
  Value sums = outpace::conv(x.numbers, weights.numbers, conv);
  if (x.zero_point) sums = sums - *x.zero_point * by_filter(sum_along(weights.numbers, within));
  if (!weights.zero_point) return sums;

  // The sum of each window, from one filter of ones for each group.
  Shape ones = weights.numbers.shape(), grouped = shape;
  ones[0] = grouped[1] = conv.groups;
  Value windows = outpace::conv(x.numbers, broadcast(sums.builder->scalar(DType::i8, 1), ones), conv);
  const int64_t depth = element_count(ones) / conv.groups;
  if (x.zero_point) windows = windows - *x.zero_point * static_cast<double>(depth);
  grouped.insert(grouped.begin() + 2, 1);
  windows = reshape(windows, grouped);
  grouped[2] = shape[1] / conv.groups;
  return sums - by_filter(*weights.zero_point) * reshape(broadcast(windows, grouped), shape);
}

}  // namespace outpace
