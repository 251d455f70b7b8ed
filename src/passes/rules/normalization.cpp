// Recognizes norms and softmax that are spelled out with reductions.

#include <cmath>
#include <limits>

#include "passes/pattern.h"
#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

// weight * mean(operand, axes)
struct Mean {
  Value operand;
  Axes axes;
  double weight;
};

bool is_reduce(Value value, Op op) {
  return value.kind() == Kind::reduce && value.node().as<Reduce>().op == op;
}

std::optional<Mean> as_mean(Value value) {
  if (is_map(value, Op::cast)) {  // the mean of a 16-bit type is taken in a wider one
    std::optional<Mean> wide = is_float(value.input(0).dtype()) ? as_mean(value.input(0)) : std::nullopt;
    if (!wide || !is_map(wide->operand, Op::cast)) return std::nullopt;
    wide->operand = wide->operand.input(0);
    return wide->operand.dtype() == value.dtype() ? wide : std::nullopt;
  }
  const auto [sum, factor] = peel_factors(value);
  if (!is_reduce(sum, Op::add) || factor <= 0) return std::nullopt;
  const double weight = factor * static_cast<double>(element_count_of(sum.input(0))) /
                        static_cast<double>(element_count_of(sum));
  return Mean{sum.input(0), attributes_of<Reduce>(sum).axes, is_close(weight, 1, value.dtype()) ? 1 : weight};
}

bool is_square_of(Value square, Value x) {
  return is_map(square, Op::mul) && square.input(0) == x && square.input(1) == x;
}

// The mean that `difference` subtracts from its first operand, if it does.
std::optional<Mean> subtracted_mean(Value difference) {
  if (!is_map(difference, Op::sub)) return std::nullopt;
  const std::optional<Mean> mean = as_mean(compact(difference.input(1)));
  return mean && mean->operand == difference.input(0) && mean->weight == 1 ? mean : std::nullopt;
}

// For a variance of mean(numerator^2). An unbiased one, or a plain sum, only scales the result.
Proposal from_squares(Value numerator, Value variance, double epsilon) {
  const std::optional<Mean> squares = as_mean(variance);
  if (!squares || !is_square_of(squares->operand, numerator)) return std::nullopt;
  if (epsilon > 0 && epsilon / squares->weight < std::numeric_limits<float>::min()) return std::nullopt;
  const std::optional<Mean> mean = subtracted_mean(numerator);
  const bool centered = mean && mean->axes == squares->axes;
  const Value result =
      norm(centered ? mean->operand : numerator, {squares->axes, epsilon / squares->weight, centered});
  return scaled_by(result, 1 / std::sqrt(squares->weight));
}

// For a variance of mean(x^2) - mean(x)^2.
Proposal from_moments(Value numerator, Value variance, double epsilon) {
  if (is_map(variance, Op::max) && number_of(variance.input(1)) == 0.0) variance = variance.input(0);
  const std::optional<Mean> mean = subtracted_mean(numerator);
  if (!mean || !is_map(variance, Op::sub)) return std::nullopt;
  const std::optional<Mean> squares = as_mean(variance.input(0));
  if (!squares || squares->weight != 1 || squares->axes != mean->axes) return std::nullopt;
  if (!is_square_of(squares->operand, mean->operand)) return std::nullopt;
  if (!is_square_of(variance.input(1), compact(numerator.input(1)))) return std::nullopt;
  return norm(mean->operand, {mean->axes, epsilon});
}

// The x of pow(x, 0.5), which the algebra's rules spell as the root of a selection.
Value base_of_half_power(Value radicand) {
  Capture x;
  Number lowest;
  const Pattern is_negative = call(Op::bit_and, {call(Op::less, {x, 0.0}), call(Op::less, {lowest, x})});
  const bool found = match(radicand, call(Op::select, {is_negative, x, call(Op::abs, {x})}));
  return found && std::isinf(*lowest) && *lowest < 0 ? *x : radicand;
}

// numerator / sqrt(radicand) as a norm.
Proposal as_norm(Value numerator, Value radicand) {
  radicand = base_of_half_power(radicand);
  Capture variance;
  Number epsilon;
  if (!match(radicand, variance + epsilon)) {
    variance.value = radicand;
    epsilon.value = 0;
  }
  if (!(*epsilon >= 0) || std::isinf(*epsilon)) return std::nullopt;
  const Proposal result = from_squares(numerator, *variance, *epsilon);
  return result ? result : from_moments(numerator, *variance, *epsilon);
}

Pattern root_of(Capture& radicand) { return spread(call(Op::sqrt, {radicand})); }
Pattern inverse_root_of(Capture& radicand) { return spread(1.0 / root_of(radicand)); }

Proposal recognize_norm(Rewrite& rewrite, Value root) {
  if (!is_float(root.dtype()) || rewrite.is_constant(root.input(1))) return std::nullopt;
  Capture x, radicand, gain;
  Proposal result;
  const auto is_norm = [&] { return (result = as_norm(*x, *radicand)).has_value(); };
  const Pattern deviation = root_of(radicand), inverse = inverse_root_of(radicand);
  if (match(root, x / deviation, is_norm) || match(root, x * inverse, is_norm)) return result;
  if (match(root, x * gain / deviation, is_norm) || match(root, x * gain * inverse, is_norm) ||
      match(root, x * spread(inverse * gain), is_norm)) {
    return *result * *gain;
  }
  return std::nullopt;
}

// TensorFlow applies the statistics as a scale and a shift.
Proposal recognize_affine_norm(Rewrite& /*rewrite*/, Value root) {
  if (!is_float(root.dtype())) return std::nullopt;
  if (!is_map(root.input(0), Op::mul) && !is_map(root.input(1), Op::mul)) return std::nullopt;
  if (!is_map(compact(root.input(0)), Op::sub) && !is_map(compact(root.input(1)), Op::sub))
    return std::nullopt;
  Capture x, mean, scale, bias;
  Proposal result;
  const auto is_norm = [&] {
    Capture radicand, gain;
    if (!match(*scale, inverse_root_of(radicand)) && !match(*scale, inverse_root_of(radicand) * gain))
      return false;
    result = as_norm(*x - *mean, *radicand);
    if (result && gain.value) result = *result * *gain;
    return result.has_value();
  };
  if (!match(root, x * spread(scale) + spread(bias - spread(mean) * spread(scale)), is_norm))
    return std::nullopt;
  return *result + *bias;
}

bool reduces_one_axis_of(Value reduced, Op op, Value x) {
  return is_reduce(reduced, op) && reduced.input(0) == x && reduced.node().as<Reduce>().axes.size() == 1;
}

// The x of x - max(x), with the maximum taken along `axis`.
Proposal without_peak(Value shifted, int axis) {
  Capture x, peak;
  if (!match(shifted, x - spread(peak)) || !reduces_one_axis_of(*peak, Op::max, *x)) return std::nullopt;
  return attributes_of<Reduce>(*peak).axes[0] == axis ? x.value : std::nullopt;
}

Proposal recognize_softmax(Rewrite& rewrite, Value root) {
  if (!is_map(root.input(0), Op::exp) && !is_map(root.input(1), Op::exp)) return std::nullopt;
  Capture exponent, powers, sum;
  const Pattern numerator = named(powers, call(Op::exp, {exponent}));
  const auto is_total = [&] { return reduces_one_axis_of(*sum, Op::add, *powers); };
  if (!match(root, numerator / spread(sum), is_total) &&
      !match(root, numerator * spread(1.0 / sum), is_total)) {
    return std::nullopt;
  }
  const int axis = attributes_of<Reduce>(*sum).axes[0];
  const Proposal x = without_peak(*exponent, axis);
  if (!x) return rewrite.decline("the maximum is not subtracted, so it overflows where a softmax would not");
  return softmax(*x, axis);
}

// Softmax subtracts the maximum itself.
Proposal softmax_of_shifted(Rewrite& /*rewrite*/, Value root) {
  const int axis = attributes_of<Softmax>(root).axis;
  const Proposal x = without_peak(root.input(0), axis);
  return x ? Proposal(softmax(*x, axis)) : std::nullopt;
}

}  // namespace

Family normalization_rules() {
  return {"normalization",
          {{"recognize-norm", recognize_norm, Roots(Op::mul, Op::div)},
           {"recognize-affine-norm", recognize_affine_norm, Roots(Op::add)},
           {"recognize-softmax", recognize_softmax, Roots(Op::mul, Op::div)},
           {"softmax-of-shifted", softmax_of_shifted, Roots(Kind::softmax)}}};
}

}  // namespace outpace::passes
