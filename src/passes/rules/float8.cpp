// Turns products of dequantized float8 into products of their codes.

#include "passes/quantized_values.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

// Fewer would leave most of a tensor core idle.
constexpr int64_t kFewestChannels = 16;

// A value as from_float8(codes) * scale, where the scale is compact and of the same rank.
struct ScaledCodes {
  Value codes, scale;
};

Value without_zero_point(Rewrite& rewrite, Value value) {
  if (!is_map(value, Op::add) && !is_map(value, Op::sub)) return value;
  const auto is_zero = [](const Tensor& tensor) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (tensor.real_at(i) != 0) return false;
    }
    return true;
  };
  const Value point = compact(value.input(1));
  return rewrite.is_constant(point) && rewrite.satisfies(point, "zero", is_zero) ? value.input(0) : value;
}

std::optional<ScaledCodes> as_scaled_codes(Rewrite& rewrite, Value value) {
  if (is_map(value, Op::mul)) {
    const Value numbers = without_zero_point(rewrite, value.input(0));
    if (!is_map(numbers, Op::from_float8) || !rewrite.is_constant(value.input(1))) return std::nullopt;
    return ScaledCodes{numbers.input(0), compact(value.input(1))};
  }
  const Kind kind = value.kind();
  if (kind != Kind::permute && kind != Kind::reshape && !(is_map(value, Op::cast) && is_float(value.dtype())))
    return std::nullopt;
  const std::optional<ScaledCodes> found = as_scaled_codes(rewrite, value.input(0));
  if (!found || kind == Kind::map) return found;
  if (kind == Kind::permute) {
    const Axes order = attributes_of<Permute>(value).order;
    return ScaledCodes{permute(found->codes, order), permute(found->scale, order)};
  }
  if (element_count_of(found->scale) > 1) return std::nullopt;
  return ScaledCodes{reshape(found->codes, value.shape()), reshape(found->scale, Shape(value.rank(), 1))};
}

Proposal product_of_float8(Rewrite& rewrite, Value root) {
  const bool is_conv = root.kind() == Kind::conv;
  if (!multiplies_floats(root) || root.dtype() == DType::f64 || (!is_conv && root.rank() > 2) ||
      !rewrite.is_constant(root.input(1)))
    return std::nullopt;
  const std::optional<ScaledCodes> x = as_scaled_codes(rewrite, root.input(0)),
                                   weights = as_scaled_codes(rewrite, root.input(1));
  if (!x || !weights) return std::nullopt;
  if (element_count_of(x->scale) > 1 || !varies_only_along(weights->scale.shape(), is_conv ? 0 : 1))
    return rewrite.decline("its scales differ within a sum");
  if (weights->codes.extent(is_conv ? 1 : 0) < kFewestChannels ||
      (is_conv && attributes_of<Conv>(root).groups > 1))
    return rewrite.decline("it has groups or few channels");
  const Value sums =
      is_conv ? conv(x->codes, weights->codes, attributes_of<Conv>(root)) : matmul(x->codes, weights->codes);
  Shape by_filter(root.rank(), 1);
  by_filter[1] = element_count_of(weights->scale);
  return cast(sums * reshape(weights->scale * reshape(x->scale, {}), by_filter), root.dtype());
}

Proposal requantize_float8(Rewrite& rewrite, Value root) {
  const Value steps = without_zero_point(rewrite, root.input(0));
  if (!is_map(steps, Op::div) || steps.input(0).kind() != Kind::concat ||
      !uniform_number(rewrite, steps.input(1)))
    return to_float8(without_division(rewrite, steps));
  std::vector<Value> parts = inputs_of(steps.input(0));
  for (Value& part : parts) part = to_float8(without_division(rewrite, part / compact(steps.input(1))));
  return concat(parts, attributes_of<Concat>(steps.input(0)).axis);
}

}  // namespace

Family float8_rules() {
  return {"float8",
          {{"product-of-float8", product_of_float8, Roots(Kind::conv, Kind::matmul)},
           {"requantize-float8", requantize_float8, Roots(Op::to_float8)}}};
}

}  // namespace outpace::passes
