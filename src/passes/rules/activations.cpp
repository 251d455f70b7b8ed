// Recognizes GELU and hard-swish by what they compute, whatever the order of their constants.

#include <array>
#include <cmath>
#include <numbers>

#include "passes/pattern.h"
#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int kDeepestFormula = 6;

using Cubic = std::array<double, 4>;  // coefficients, from the constant term up

std::optional<Cubic> product_of(const Cubic& left, const Cubic& right) {
  Cubic product{};
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t j = 0; j < right.size(); ++j) {
      if (left[i] * right[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += left[i] * right[j];
    }
  }
  return product;
}

// `value` as a polynomial in `x`.
std::optional<Cubic> as_cubic(Value value, Value x, int depth = kDeepestFormula) {
  if (value == x) return Cubic{0, 1};
  if (const std::optional<double> number = number_of(value)) return Cubic{*number};
  if (depth == 0 || value.kind() != Kind::map) return std::nullopt;
  const Op op = attributes_of<Op>(value);
  if (op != Op::add && op != Op::mul && op != Op::div) return std::nullopt;
  std::optional<Cubic> left = as_cubic(value.input(0), x, depth - 1);
  const std::optional<Cubic> right = left ? as_cubic(value.input(1), x, depth - 1) : std::nullopt;
  if (!left || !right) return std::nullopt;
  if (op == Op::mul) return product_of(*left, *right);
  if (op == Op::div) return number_of(value.input(1)) ? product_of(*left, {1 / (*right)[0]}) : std::nullopt;
  for (size_t power = 0; power < left->size(); ++power) (*left)[power] += (*right)[power];
  return left;
}

// What is left of `value` without the maps that only scale or shift it by a number.
Value innermost(Value value) {
  for (int depth = 0; depth < kDeepestFormula; ++depth) {
    const bool is_affine = is_map(value, Op::add) || is_map(value, Op::mul) || is_map(value, Op::div);
    if (!is_affine || !number_of(value.input(1))) break;
    value = value.input(0);
  }
  return value;
}

// A gate that equals height * Phi(slope * x), where Phi is the normal distribution in `form`'s formula.
struct Gate {
  Op form;
  double height, slope;
};

std::optional<Gate> as_gate(Value gate, Value x) {
  const Value curve = innermost(gate);
  const bool logistic = is_map(curve, Op::sigmoid);
  if (!logistic && !is_map(curve, Op::erf) && !is_map(curve, Op::tanh)) return std::nullopt;
  const std::optional<Cubic> outer = as_cubic(gate, curve), inner = as_cubic(curve.input(0), x);
  if (!outer || !inner || (*inner)[0] != 0 || (*inner)[2] != 0 || !is_ordinary_factor((*inner)[1]))
    return std::nullopt;
  if (!is_close((*outer)[0], logistic ? 0 : (*outer)[1], x.dtype())) return std::nullopt;
  const double height = logistic ? (*outer)[1] : 2 * (*outer)[1];
  if (is_map(curve, Op::erf)) {
    return (*inner)[3] == 0 ? std::optional(Gate{Op::gelu, height, (*inner)[1] * std::numbers::sqrt2})
                            : std::nullopt;
  }
  constexpr double kCubicShare = 0.044715;
  const double slope = (*inner)[1] / (logistic ? 2 : 1) / std::sqrt(2 / std::numbers::pi);
  if (!is_close((*inner)[3] / (*inner)[1], kCubicShare * slope * slope, x.dtype())) return std::nullopt;
  return Gate{Op::gelu_tanh, height, slope};
}

Proposal as_gelu(Value gated, Value gate) {
  const auto [x, factor] = peel_factors(gated);
  const std::optional<Gate> found = as_gate(gate, x);
  if (!found) return std::nullopt;
  const double slope = is_close(found->slope, 1, x.dtype()) ? 1 : found->slope;
  return scaled_by(map(found->form, {scaled_by(x, slope)}), factor * found->height / slope);
}

Proposal recognize_gelu(Rewrite& /*rewrite*/, Value root) {
  if (!is_float(root.dtype())) return std::nullopt;
  if (is_map(root, Op::mul)) {
    const Proposal gelu = as_gelu(root.input(0), root.input(1));
    return gelu ? gelu : as_gelu(root.input(1), root.input(0));
  }
  if (!is_map(root.input(0), Op::mul) && !is_map(root.input(1), Op::mul)) return std::nullopt;
  Capture half, curve;
  if (!match(root, half + half * curve)) return std::nullopt;
  return as_gelu(*half, *curve + 1.0);
}

// A formula's last factor may come after the GELU has been recognized, and cancels the one that it left.
Proposal rescale_gelu(Rewrite& /*rewrite*/, Value root) {
  const auto [base, factor] = peel_factors(root);
  if (!is_map(base, Op::gelu) && !is_map(base, Op::gelu_tanh)) return std::nullopt;
  if (base == root || base == root.input(0)) return std::nullopt;
  return scaled_by(base, is_close(factor, 1, root.dtype()) ? 1 : factor);
}

// relu6(x + 3) / 6, alone or times x, becomes the clamp of x / 6 + 1 / 2 that ONNX's own ops give.
Proposal recognize_hard_sigmoid(Rewrite& rewrite, Value root) {
  if (!is_float(root.dtype())) return std::nullopt;
  const auto [product, factor] = peel_factors(root);
  if (!is_close(factor, 1.0 / 6, root.dtype())) return std::nullopt;
  Capture x;
  const Pattern relu6 = call(Op::min, {call(Op::max, {x + 3.0, 0.0}), 6.0});
  const bool swish = match(product, x * relu6);
  if (!swish && !match(product, relu6)) return std::nullopt;
  if (rewrite.must_round_as_written()) return std::nullopt;
  const Value gate = minimum(maximum(*x * (1.0 / 6) + 0.5, 0), 1);
  return swish ? *x * gate : gate;
}

}  // namespace

Family activation_rules() {
  return {"activations",
          {{"recognize-gelu", recognize_gelu, Roots(Op::add, Op::mul)},
           {"rescale-gelu", rescale_gelu, Roots(Op::mul, Op::div)},
           {"recognize-hard-sigmoid", recognize_hard_sigmoid, Roots(Op::mul, Op::div)}}};
}

}  // namespace outpace::passes
