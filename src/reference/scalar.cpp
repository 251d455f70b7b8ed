#include <cmath>
#include <numbers>

#include "base/error.h"
#include "reference/evaluator.h"
#include "reference/kernels.h"

namespace outpace {
namespace {

[[noreturn]] void fail_undefined(Op op, std::string_view operands) {
  fail(ErrorKind::internal, "internal error: {} is not defined on {}", name_of(op), operands);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double real_unary(Op op, double x) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return std::abs(x);
    case Op::sign: return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
    case Op::floor: return std::floor(x);
    case Op::ceil: return std::ceil(x);
    case Op::round: return std::nearbyint(x);
    case Op::sqrt: return std::sqrt(x);
    case Op::exp: return std::exp(x);
    case Op::expm1: return std::expm1(x);
    case Op::log: return std::log(x);
    case Op::log1p: return std::log1p(x);
    case Op::sin: return std::sin(x);
    case Op::cos: return std::cos(x);
    case Op::tan: return std::tan(x);
    case Op::asin: return std::asin(x);
    case Op::acos: return std::acos(x);
    case Op::atan: return std::atan(x);
    case Op::sinh: return std::sinh(x);
    case Op::cosh: return std::cosh(x);
    case Op::tanh: return std::tanh(x);
    case Op::asinh: return std::asinh(x);
    case Op::acosh: return std::acosh(x);
    case Op::atanh: return std::atanh(x);
    case Op::erf: return std::erf(x);
    case Op::sigmoid: return sigmoid(x);
    case Op::softplus: return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x)));
    case Op::gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    case Op::gelu_tanh: return x * sigmoid(2 * kSqrtTwoOverPi * (x + 0.044715 * x * x * x));
    case Op::is_nan: return std::isnan(x);
    default: fail_undefined(op, "floats");
  }
}

double real_binary(Op op, double x, double y) {
  switch (op) {
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div: return x / y;
    case Op::rem: return std::fmod(x, y);
    case Op::pow: return std::pow(x, y);
    case Op::min: return x < y || std::isnan(x) ? x : y;
    case Op::max: return x > y || std::isnan(x) ? x : y;
    case Op::equal: return x == y;
    case Op::less: return x < y;
    case Op::less_equal: return x <= y;
    default: fail_undefined(op, "floats");
  }
}

// Holds every value of every integer type, so one definition serves signed and unsigned ones.
using Wide = __int128;

Wide widened(Scalar value, DType type) {
  return type == DType::u64 ? Wide{static_cast<uint64_t>(value.integer)} : Wide{value.integer};
}

Wide integer_power(Wide base, Wide exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto factor = static_cast<uint64_t>(base);
  for (Wide rest = exponent < 0 ? -exponent : exponent; rest != 0; rest >>= 1, factor *= factor) {
    if ((rest & 1) != 0) result *= factor;
  }
  return result;
}

Wide integer_function(Op op, Wide x, Wide y, int width) {
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return x < 0 ? -x : x;
    case Op::sign: return Wide{x > 0} - Wide{x < 0};
    case Op::bit_not: return ~x;
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return Wide{static_cast<uint64_t>(x) * static_cast<uint64_t>(y)};
    case Op::div: return y == 0 ? 0 : x / y;
    case Op::rem: return y == 0 ? 0 : x % y;
    case Op::pow: return integer_power(x, y);
    case Op::min: return x < y ? x : y;
    case Op::max: return x > y ? x : y;
    case Op::bit_and: return x & y;
    case Op::bit_or: return x | y;
    case Op::bit_xor: return x ^ y;
    case Op::shift_left: return y < 0 || y >= width ? 0 : x << y;
    case Op::shift_right: return y < 0 || y >= width ? 0 : x >> y;
    case Op::equal: return x == y;
    case Op::less: return x < y;
    case Op::less_equal: return x <= y;
    default: fail_undefined(op, "integers");
  }
}

// A Scalar holds a float as a double, which may change the payload of a NaN. Tensors are not cast this way.
Scalar reinterpreted(Scalar value, DType from, DType to) {
  Tensor element(from, {});
  element.set(0, value);
  return reference::reinterpreted(element, to).get(0);
}

}  // namespace

Scalar evaluate_scalar(Op op, DType operand_type, DType result_type, const Scalar* operands) {
  if (op == Op::cast) return convert(operands[0], operand_type, result_type);
  if (op == Op::bit_cast) return reinterpreted(operands[0], operand_type, result_type);
  if (op == Op::to_float8) return {0, to_f8(static_cast<float>(operands[0].real))};
  if (op == Op::from_float8) return {from_f8(static_cast<uint8_t>(operands[0].integer)), 0};
  if (op == Op::select) return operands[0].integer != 0 ? operands[1] : operands[2];
  const bool unary = arity(op) == 1;
  const Scalar x = operands[0];
  const Scalar y = unary ? Scalar{} : operands[1];
  if (is_float(operand_type)) {
    return Scalar::of(result_type, unary ? real_unary(op, x.real) : real_binary(op, x.real, y.real));
  }
  const Wide result =
      integer_function(op, widened(x, operand_type), widened(y, operand_type), 8 * size_of(operand_type));
  return Scalar::wrapped(result_type, static_cast<uint64_t>(result));
}

}  // namespace outpace
