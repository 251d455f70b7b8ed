#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>
#include <utility>

#include "ir/op.h"

// What each function from neg to less_equal means. One of a single operand ignores `y`. They are inline so
// that a loop over one known function has no switch.
namespace outpace::reference {

[[noreturn]] void fail_undefined(Op op, std::string_view operands);

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

template <typename Real>
[[gnu::always_inline]] inline Real real_function(Op op, Real x, Real y) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (op) {
    case Op::neg: return -x;
    case Op::abs: return std::abs(x);
    case Op::sign: return x == 0 || std::isnan(x) ? x : std::copysign(Real{1}, x);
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

template <typename Integer>
uint64_t integer_power(Integer base, Integer exponent) {
  if constexpr (std::is_signed_v<Integer>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  // The bits of a negative exponent have its parity, which is all that counts for the bases that are left.
  uint64_t result = 1, factor = base;
  for (uint64_t rest = exponent; rest != 0; rest >>= 1, factor *= factor) {
    if ((rest & 1) != 0) result *= factor;
  }
  return result;
}

// `Integer` is uint64_t for that type, and int64_t for all others. The result is yet to be wrapped to
// `width`.
template <typename Integer>
[[gnu::always_inline]] inline uint64_t integer_function(Op op, Integer x, Integer y, unsigned width) {
  const uint64_t left = x, right = y;
  const bool is_negative = std::cmp_less(x, 0);
  const bool negates = std::is_signed_v<Integer> && right == UINT64_MAX;  // where C++'s division can overflow
  switch (op) {
    case Op::neg: return -left;
    case Op::abs: return is_negative ? -left : left;
    case Op::sign: return is_negative ? UINT64_MAX : uint64_t{x != 0};
    case Op::bit_not: return ~left;
    case Op::add: return left + right;
    case Op::sub: return left - right;
    case Op::mul: return left * right;
    case Op::div: return y == 0 ? 0 : (negates ? -left : x / y);
    case Op::rem: return y == 0 || negates ? 0 : x % y;
    case Op::pow: return integer_power(x, y);
    case Op::min: return x < y ? x : y;
    case Op::max: return x > y ? x : y;
    case Op::bit_and: return left & right;
    case Op::bit_or: return left | right;
    case Op::bit_xor: return left ^ right;
    case Op::shift_left: return right >= width ? 0 : left << right;
    case Op::shift_right: return right >= width ? 0 : x >> right;
    case Op::equal: return x == y;
    case Op::less: return x < y;
    case Op::less_equal: return x <= y;
    default: fail_undefined(op, "integers");
  }
}

}  // namespace outpace::reference
