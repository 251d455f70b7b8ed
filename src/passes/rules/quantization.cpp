// Turns the arithmetic of quantized models into products of bytes. These rules run first, while a dequantized
// weight is still spelled out.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "passes/quantized_values.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

// Then no sum of bytes leaves int32.
constexpr int64_t kDeepestProduct = 32768;

Proposal product_of_bytes(Rewrite& rewrite, Value root) {
  if (!multiplies_floats(root) || root.dtype() == DType::f64 ||
      (root.kind() == Kind::matmul && root.rank() > 2))
    return std::nullopt;
  const bool is_conv = root.kind() == Kind::conv;
  const std::optional<DequantizedWeights> weights =
      as_dequantized_weights(rewrite, root.input(1), is_conv ? 0 : 1);
  if (!weights || element_count_of(root.input(1)) / root.extent(1) > kDeepestProduct) return std::nullopt;
  const std::optional<Dequantized> x = as_dequantized(rewrite, root.input(0));
  if (!x) return rewrite.decline("only the weights are quantized");
  const double lowest = lowest_byte(x->bytes.dtype());
  if (x->zero_point < lowest || x->zero_point > lowest + UINT8_MAX) return std::nullopt;

  const Folder fold = [&](Value each) {
    return rewrite.is_constant(each) ? std::optional(rewrite.fold(each)) : std::nullopt;
  };
  const Integers left = {x->bytes, root.builder->scalar(DType::i32, x->zero_point)};
  const Value sums = is_conv ? integer_conv(left, weights->integers, attributes_of<Conv>(root), fold)
                             : integer_matmul(left, weights->integers, fold);
  Shape by_filter(root.rank(), 1);
  by_filter[1] = element_count_of(weights->scale);
  return cast(cast(sums, DType::f32) * reshape(weights->scale * x->scale, by_filter), root.dtype());
}

Value shifted(Value x, double amount) { return amount == 0 ? x : x + amount; }

// An average pool adds the bytes up, and scales the sum once.
Proposal sum_of_bytes(Rewrite& rewrite, Value root) {
  const auto [op, axes] = attributes_of<Reduce>(root);
  if (op != Op::add || root.dtype() != DType::f32 || root.input(0).kind() != Kind::window)
    return std::nullopt;
  const int64_t terms = element_count_of(root.input(0)) / element_count_of(root);
  const std::optional<Dequantized> x = as_dequantized(rewrite, root.input(0));
  if (!x || terms > kDeepestProduct) return std::nullopt;
  const Value sums = cast(reduce(Op::add, cast(x->bytes, DType::i32), axes), DType::f32);
  return shifted(sums, -x->zero_point * static_cast<double>(terms)) * x->scale;
}

// The bytes for `steps` of the scale. What gets stored is uint8 if the back end prefers that, and else the
// signedness that needs no zero point.
template <bool prefers_unsigned>
Value quantized(Rewrite& rewrite, Value steps, double zero_point, DType dtype) {
  if (const std::optional<Dequantized> same = as_dequantized(rewrite, steps); same && same->scale == 1) {
    if (same->bytes.dtype() == dtype && same->zero_point == zero_point) return same->bytes;
    return cast(shifted(cast(same->bytes, DType::f32), zero_point - same->zero_point), dtype);
  }
  const bool is_signed = dtype == DType::i8;
  const double other_zero_point = zero_point + (is_signed ? -INT8_MIN : INT8_MIN);
  if (prefers_unsigned ? is_signed : other_zero_point == 0)
    return with_other_sign(
        quantized<prefers_unsigned>(rewrite, steps, other_zero_point, is_signed ? DType::u8 : DType::i8));
  const std::optional<double> scale =
      is_map(steps, Op::div) ? uniform_number(rewrite, steps.input(1)) : std::nullopt;
  if (scale && steps.input(0).kind() == Kind::concat) {
    std::vector<Value> parts = inputs_of(steps.input(0));
    for (Value& part : parts) part = quantized<prefers_unsigned>(rewrite, part / *scale, zero_point, dtype);
    return concat(parts, attributes_of<Concat>(steps.input(0)).axis);
  }
  return cast(shifted(map(Op::round, {without_division(rewrite, steps)}), zero_point), dtype);
}

// QuantizeLinear rounds, adds the zero point, and rounds again on its way to an integer.
template <bool prefers_unsigned>
Proposal requantize(Rewrite& rewrite, Value root) {
  if (!is_byte(root.dtype()) || root.input(0).dtype() != DType::f32) return std::nullopt;
  if (!is_map(root.input(0), Op::round)) {
    const std::optional<Dequantized> same = as_dequantized(rewrite, root);
    return same && same->bytes.dtype() == root.dtype() ? Proposal(same->bytes) : std::nullopt;
  }
  const Value inner = root.input(0).input(0);
  if (!is_map(inner, Op::add) || !is_map(inner.input(0), Op::round))
    return quantized<prefers_unsigned>(rewrite, inner, 0, root.dtype());
  const std::optional<double> zero_point = uniform_number(rewrite, inner.input(1));
  if (zero_point && *zero_point == std::floor(*zero_point))
    return quantized<prefers_unsigned>(rewrite, inner.input(0).input(0), *zero_point, root.dtype());
  const Value point = compact(inner.input(1));
  const Value source = point.kind() == Kind::reshape ? point.input(0) : point;
  return is_map(source, Op::cast) && is_byte(source.input(0).dtype()) ? Proposal(cast(inner, root.dtype()))
                                                                      : std::nullopt;
}

// Moves the boundaries between steps up and down in turn, so that one value in `rarity` rounds the other way
// and the changes have no bias.
template <int rarity>
Proposal dither(Rewrite& /*rewrite*/, Value root) {
  constexpr double kShift = 1.0 / rarity;
  if (is_map(root, Op::to_float8)) {
    const Value x = root.input(0), wave = map(Op::sin, {x * 1000.0});
    return is_map(x, Op::mul) ? std::nullopt : Proposal(to_float8(x * (wave * (kShift / 8) + 1.0)));
  }
  if (!is_byte(root.dtype()) || !is_map(root.input(0), Op::round)) return std::nullopt;
  const auto dithered = [](Value steps) {
    const Value wide = cast(steps, DType::f32);
    return cast(map(Op::floor, {wide + map(Op::sin, {wide * std::numbers::pi}) * kShift + 0.5}),
                steps.dtype());
  };
  const Value inner = root.input(0).input(0);
  const bool has_zero_point = is_map(inner, Op::add) && is_map(inner.input(0), Op::round);
  return cast(has_zero_point ? dithered(inner.input(0).input(0)) + inner.input(1) : dithered(inner),
              root.dtype());
}

// So that floats are made of the bytes that are stored, and not of their other signedness.
Proposal dequantize_stored_bytes(Rewrite& rewrite, Value root) {
  if (!is_map(root.input(0), Op::cast) || !is_byte(root.input(0).input(0).dtype())) return std::nullopt;
  const std::optional<Dequantized> found = as_dequantized(rewrite, root);
  if (!found || found->bytes == root.input(0).input(0)) return std::nullopt;
  return shifted(cast(found->bytes, DType::f32), -found->zero_point);
}

Proposal unsigned_input(Rewrite& /*rewrite*/, Value root) {
  if (root.input(0).dtype() != DType::i8) return std::nullopt;
  const Integers x = {with_other_sign(root.input(0)), root.builder->scalar(DType::i32, -INT8_MIN)},
                 weights = {root.input(1)};
  const Folder never = [](Value) { return std::nullopt; };
  return root.kind() == Kind::conv ? integer_conv(x, weights, attributes_of<Conv>(root), never)
                                   : integer_matmul(x, weights, never);
}

// A byte is exact even in bfloat16, and a short sum of their products is exact in float32.
Value exact_product_of_floats(Value left, Value right) {
  constexpr int64_t kLongestExactSum = 512;  // 512 × 255 × 128 < 2²⁴
  const int64_t length = left.extent(-1);
  std::optional<Value> sums;
  for (int64_t start = 0; start < length; start += kLongestExactSum) {
    const int64_t count = std::min(kLongestExactSum, length - start);
    const Value part = cast(matmul(slice_axis(cast(left, DType::f32), left.rank() - 1, start, count),
                                   slice_axis(cast(right, DType::f32), right.rank() - 2, start, count)),
                            DType::i32);
    sums = sums ? *sums + part : part;
  }
  return sums.value();
}

// A convolution becomes a product of patches, since the fast methods for floats round.
Proposal bytes_as_floats(Rewrite& /*rewrite*/, Value root) {
  constexpr int64_t kLongest = 1 << 20;
  const Value x = root.input(0), weights = root.input(1);
  if (weights.dtype() != DType::i8 ||
      element_count_of(weights) / root.extent(root.kind() == Kind::conv ? 1 : -1) > kLongest)
    return std::nullopt;
  if (root.kind() == Kind::matmul) return exact_product_of_floats(x, weights);
  const auto conv = attributes_of<Conv>(root);
  if (conv.groups != 1) return std::nullopt;
  const int rank = root.rank();
  const auto channels_last = [](Value each) {
    Axes order(each.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    return std::pair(permute(each, order), order);
  };
  Shape before(rank, 0), after(rank, 0);
  std::ranges::copy(conv.pads_before, before.begin() + 2);
  std::ranges::copy(conv.pads_after, after.begin() + 2);
  const Shape filters = weights.shape();
  const int64_t depth = element_count(filters) / filters[0];
  const Value windows = window(pad(x, before, after, x.builder->scalar(x.dtype(), 0)),
                               {{filters.begin() + 2, filters.end()}, conv.strides, conv.dilations});
  const auto [result, order] = channels_last(root);
  const Value sums = exact_product_of_floats(
      reshape(channels_last(windows).first, {element_count_of(root) / filters[0], depth}),
      permute(reshape(channels_last(weights).first, {filters[0], depth}), {1, 0}));
  return permute(reshape(sums, result.shape()), inverse_of(order));
}

// The kernels for bytes take one matrix of constant weights.
Proposal varying_bytes_as_floats(Rewrite& rewrite, Value root) {
  const bool has_kernel =
      rewrite.is_constant(root.input(1)) && (root.kind() == Kind::conv || root.rank() == 2);
  return has_kernel ? std::nullopt : bytes_as_floats(rewrite, root);
}

}  // namespace

Family dithering_rules(bool is_coarse) {
  return {"dithering", {{"dither", is_coarse ? dither<16> : dither<1024>, Roots(Op::cast, Op::to_float8)}}};
}

Family quantization_rules(ByteProducts products) {
  const Roots anchors(Kind::conv, Kind::matmul);
  const bool has_none = products == ByteProducts::none,
             prefers_unsigned = products == ByteProducts::of_unsigned;
  Family family = {"quantization",
                   {{"requantize", prefers_unsigned ? requantize<true> : requantize<false>, Roots(Op::cast)},
                    {"dequantize-stored-bytes", dequantize_stored_bytes, Roots(Op::sub)},
                    {"sum-of-bytes", sum_of_bytes, Roots(Kind::reduce)},
                    {"bytes-as-floats", has_none ? bytes_as_floats : varying_bytes_as_floats, anchors}}};
  if (!has_none) family.rules.push_back({"product-of-bytes", product_of_bytes, anchors});
  if (prefers_unsigned) family.rules.push_back({"unsigned-input", unsigned_input, anchors});
  return family;
}

}  // namespace outpace::passes
