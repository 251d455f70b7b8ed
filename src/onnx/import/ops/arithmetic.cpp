#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/narrow.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/value_bounds.h"

namespace outpace::onnx {
namespace {

template <Op op>
Value direct(const OpNode& node) {
  return map(op, node.inputs());
}

template <Op op>
Value swapped(const OpNode& node) {
  return map(op, {node.input(1), node.input(0)});
}

template <Op op>
Value variadic(const OpNode& node) {
  Value result = node.input(0);
  for (int index = 1; index < node.input_count(); ++index) result = map(op, {result, node.input(index)});
  return result;
}

// Older opsets allow it on integers too.
Value erf(const OpNode& node) {
  const Value x = node.input(0);
  return cast(map(Op::erf, {is_float(x.dtype()) ? x : cast(x, DType::f32)}), x.dtype());
}

Value average(const OpNode& node) { return variadic<Op::add>(node) / node.input_count(); }

Value reciprocal(const OpNode& node) { return 1.0 / node.input(0); }

// The type in which a base and an exponent of different types both keep their values.
DType power_type(DType base, Value exponent) {
  constexpr int64_t kLargestExactInFloat = 1 << 24;
  const DType own = exponent.dtype();
  if (base == own) return base;
  if (!is_float(base)) return is_float(own) ? DType::f64 : DType::i64;
  const bool fits_float =
      is_float(own) || is_surely_within(exponent, -kLargestExactInFloat, kLargestExactInFloat);
  return base != DType::f64 && fits_float ? DType::f32 : DType::f64;
}

Value power(const OpNode& node) {
  const Value base = node.input(0);
  const DType type = power_type(base.dtype(), node.input(1));
  return cast(map(Op::pow, {cast(base, type), cast(node.input(1), type)}), base.dtype());
}

// A quotient or remainder, for which an integer divisor may not be zero.
template <Op op>
Value divided(const OpNode& node) {
  const Value result = map(op, node.inputs()), divisor = node.input(1);
  if (!is_float(divisor.dtype()) && element_count(result.shape()) > 0 &&
      !is_surely_within(divisor, 1, INT64_MAX))
    check_never(node, equal(divisor, 0), "an integer is divided by zero");
  return result;
}

Value modulo(const OpNode& node) {
  const Value remainder = divided<Op::rem>(node), divisor = node.input(1);
  if (node.flag("fmod")) return remainder;
  const Value negative = less(divisor, 0);
  const Value signs_differ = map(Op::bit_xor, {less(remainder, 0), negative});
  const Value zero = select(negative, scalar_like(divisor, -0.0), scalar_like(divisor, 0));
  return select(equal(remainder, 0), zero, select(signs_differ, remainder + divisor, remainder));
}

Value bit_shift(const OpNode& node) {
  const Value x = node.input(0);
  const Value amount = node.input(1);
  node.required<std::string>("direction");
  if (node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT") return map(Op::shift_left, {x, amount});
  if (!is_signed_integer(x.dtype())) return map(Op::shift_right, {x, amount});
  // An amount out of range leaves only the sign.
  const double most = 8 * size_of(x.dtype()) - 1;
  return map(Op::shift_right, {x, select(less(amount, 0), scalar_like(amount, most), minimum(amount, most))});
}

Value is_nan(const OpNode& node) { return map(Op::is_nan, {numbers_of(node.binding(0))}); }

Value is_infinite(const OpNode& node) {
  const Value x = numbers_of(node.binding(0));
  Value result = filled(node.builder(), DType::boolean, x.shape(), 0);
  if (node.flag("detect_positive", true)) result = equal(x, kInfinity);
  if (node.flag("detect_negative", true)) result = result | equal(x, -kInfinity);
  return result;
}

Value clip(const OpNode& node) {
  Value x = node.input(0);
  if (node.opset() < 11) {
    require(node.input_count() == 1, "the bounds are attributes before opset 11, not inputs");
    if (const auto* lowest = node.find<float>("min")) x = maximum(x, *lowest);
    if (const auto* highest = node.find<float>("max")) x = minimum(x, *highest);
    return x;
  }
  if (node.has_input(1)) x = map(Op::max, {x, reshape(node.input(1), {})});
  if (node.has_input(2)) x = map(Op::min, {x, reshape(node.input(2), {})});
  return x;
}

Bindings cast_input(const OpNode& node, ElementType type) {
  refuse_undefined_cast(node, numbers_of(node.binding(0)), type);
  return {cast_to(numbers_of(node.binding(0)), type, node.flag("saturate", true),
                  node.choice("round_mode", {"up", "down", "nearest"}))};
}

Bindings cast_as_told(const OpNode& node) {
  return cast_input(node, static_cast<ElementType>(node.required<int64_t>("to")));
}

Bindings cast_like(const OpNode& node) { return cast_input(node, type_of(node.binding(1))); }

Bindings cast_bits(const OpNode& node) {
  return {reinterpreted(node.binding(0), static_cast<ElementType>(node.required<int64_t>("to")))};
}

}  // namespace

OpTable arithmetic_ops() {
  return {
      {"Abs", direct<Op::abs>},
      {"Acos", direct<Op::acos>},
      {"Acosh", direct<Op::acosh>},
      {"Add", direct<Op::add>},
      {"And", direct<Op::bit_and>},
      {"Asin", direct<Op::asin>},
      {"Asinh", direct<Op::asinh>},
      {"Atan", direct<Op::atan>},
      {"Atanh", direct<Op::atanh>},
      {"BitCast", cast_bits},
      {"BitShift", bit_shift},
      {"BitwiseAnd", direct<Op::bit_and>},
      {"BitwiseNot", direct<Op::bit_not>},
      {"BitwiseOr", direct<Op::bit_or>},
      {"BitwiseXor", direct<Op::bit_xor>},
      {"Cast", cast_as_told},
      {"CastLike", cast_like},
      {"Ceil", direct<Op::ceil>},
      {"Clip", clip},
      {"Cos", direct<Op::cos>},
      {"Cosh", direct<Op::cosh>},
      {"Div", divided<Op::div>},
      {"Equal", direct<Op::equal>},
      {"Erf", erf},
      {"Exp", direct<Op::exp>},
      {"Expm1", direct<Op::expm1>},
      {"Floor", direct<Op::floor>},
      {"Greater", swapped<Op::less>},
      {"GreaterOrEqual", swapped<Op::less_equal>},
      {"IsInf", is_infinite},
      {"IsNaN", is_nan},
      {"Less", direct<Op::less>},
      {"LessOrEqual", direct<Op::less_equal>},
      {"Log", direct<Op::log>},
      {"Log1p", direct<Op::log1p>},
      {"Max", variadic<Op::max>},
      {"Mean", average},
      {"Min", variadic<Op::min>},
      {"Mod", modulo},
      {"Mul", direct<Op::mul>},
      {"Neg", direct<Op::neg>},
      {"Not", direct<Op::bit_not>},
      {"Or", direct<Op::bit_or>},
      {"Pow", power},
      {"Reciprocal", reciprocal},
      {"Round", direct<Op::round>},
      {"Sigmoid", direct<Op::sigmoid>},
      {"Sign", direct<Op::sign>},
      {"Sin", direct<Op::sin>},
      {"Sinh", direct<Op::sinh>},
      {"Softplus", direct<Op::softplus>},
      {"Sqrt", direct<Op::sqrt>},
      {"Sub", direct<Op::sub>},
      {"Sum", variadic<Op::add>},
      {"Tan", direct<Op::tan>},
      {"Tanh", direct<Op::tanh>},
      {"Where", direct<Op::select>},
      {"Xor", direct<Op::bit_xor>},
  };
}

}  // namespace outpace::onnx
