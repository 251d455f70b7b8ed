// Folds the constant scale of each output channel, such as a BatchNorm's, into the weights before it.

#include <algorithm>
#include <bit>
#include <span>

#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

// Whether the largest element is zero, or so far within float32's range that the product of two such is too.
bool has_ordinary_peak(const Tensor& tensor) {
  const Tensor floats = tensor.converted(DType::f32);
  int32_t bits = 0;  // magnitudes are in the order of their bits, with NaN last
  for (const float value : std::span(floats.data<float>(), floats.size()))
    bits = std::max(bits, std::bit_cast<int32_t>(value) & INT32_MAX);
  const auto peak = std::bit_cast<float>(bits);
  return peak == 0 || (peak >= 0x1p-50F && peak <= 0x1p50F);
}

bool is_ordinary(Rewrite& rewrite, Value constant) {
  while (constant.kind() == Kind::permute || constant.kind() == Kind::broadcast) constant = constant.input(0);
  return rewrite.satisfies(constant, "ordinary peak", has_ordinary_peak);
}

// weights * scale, leaving transposed weights as they are stored.
Value scaled_weights(Value weights, Value scale) {
  if (weights.kind() != Kind::permute) return weights * scale;
  const Axes order = attributes_of<Permute>(weights).order;
  return permute(weights.input(0) * permute(scale, inverse_of(order)), order);
}

Value scaled_product(Value product, Value scale) {
  const Value x = product.input(0), weights = product.input(1);
  if (product.kind() == Kind::matmul) return matmul(x, scaled_weights(weights, scale));
  Shape per_filter(weights.rank(), 1);
  per_filter[0] = scale.extent(1);
  return conv(x, scaled_weights(weights, reshape(scale, per_filter)), attributes_of<Conv>(product));
}

Proposal scale_into_weights(Rewrite& rewrite, Value root) {
  if (!is_map(root, Op::mul) || !is_float(root.dtype()) || !rewrite.is_constant(root.input(1)))
    return std::nullopt;
  const Value scaled = root.input(0), scale = compact(root.input(1));
  const bool biased = is_map(scaled, Op::add) && rewrite.is_constant(scaled.input(1));
  const Value product = biased ? scaled.input(0) : scaled;
  if (!multiplies_floats(product)) return std::nullopt;
  if (!varies_only_along(scale.shape(), product.kind() == Kind::conv ? 1 : product.rank() - 1))
    return std::nullopt;

  const bool shared = !rewrite.has_one_use(product) || !rewrite.has_one_use(scaled);
  if (shared || !rewrite.is_constant(product.input(1))) {
    if (number_of(scale)) return std::nullopt;  // the start of an activation, not a normalization
    return rewrite.decline(shared ? "the unscaled result is used elsewhere"
                                  : "the weights are computed at run time");
  }
  // Weights of 16 bits would be rounded twice.
  if (size_of(root.dtype()) < 4 || rewrite.must_round_as_written()) return std::nullopt;
  if (!is_ordinary(rewrite, scale) || !is_ordinary(rewrite, product.input(1)) ||
      (biased && !is_ordinary(rewrite, scaled.input(1)))) {
    return rewrite.decline("the scaled weights might leave the range of their type");
  }
  const Value folded = scaled_product(product, scale);
  return biased ? folded + combine(Op::mul, scaled.input(1), root.input(1)) : folded;
}

}  // namespace

Family weight_rules() { return {"weights", {{"scale-into-weights", scale_into_weights, Roots(Op::mul)}}}; }

}  // namespace outpace::passes
