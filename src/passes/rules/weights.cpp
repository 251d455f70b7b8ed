// Folds the constant scale of each output channel, such as a BatchNorm's, into the weights before it.

#include <cmath>

#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

// Whether ordinary weights neither overflow nor, in float16, lose digits when they are scaled by this.
bool keeps_weights_in_range(const Tensor& scale) {
  const bool is_narrow = scale.dtype() == DType::f16;
  const double least = is_narrow ? 0x1p-5 : 0, most = is_narrow ? 0x1p8 : 0x1p20;
  for (int64_t index = 0; index < scale.size(); ++index) {
    const double size = std::abs(scale.real_at(index));
    if (size != 0 && !(size >= least && size <= most)) return false;
  }
  return true;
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
  if (product.kind() != Kind::conv && product.kind() != Kind::matmul) return std::nullopt;
  if (!varies_only_along(scale.shape(), product.kind() == Kind::conv ? 1 : product.rank() - 1))
    return std::nullopt;

  const bool shared = !rewrite.has_one_use(product) || !rewrite.has_one_use(scaled);
  if (shared || !rewrite.is_constant(product.input(1))) {
    if (number_of(scale)) return std::nullopt;  // the start of an activation, not a normalization
    return rewrite.decline(shared ? "the unscaled result is used elsewhere"
                                  : "the weights are computed at run time");
  }
  if (rewrite.must_round_as_written()) return std::nullopt;
  if (!rewrite.satisfies(scale, "keeps weights in range", keeps_weights_in_range))
    return rewrite.decline("the scaled weights might leave the range of their type");
  const Value folded = scaled_product(product, scale);
  return biased ? folded + combine(Op::mul, scaled.input(1), root.input(1)) : folded;
}

}  // namespace

Family weight_rules() { return {"weights", {{"scale-into-weights", scale_into_weights, Roots(Op::mul)}}}; }

}  // namespace outpace::passes
