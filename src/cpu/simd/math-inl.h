// Functions of float vectors, with relative errors under 1e-6. Polynomials list the highest
// power first. Highway includes this file once per instruction set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_MATH_INL_H
#undef OUTPACE_CPU_SIMD_MATH_INL_H
#else
#define OUTPACE_CPU_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "cpu/simd/loops.h"

// An array stays in registers only if every loop over it is unrolled.
#define OUTPACE_UNROLLED_FOR(...) _Pragma("GCC unroll 8") for (__VA_ARGS__)
// A loop whose body costs hardly more than its counting.
#define OUTPACE_BRIEF_FOR(...) _Pragma("GCC unroll 4") for (__VA_ARGS__)

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kMaxLanes>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
using Mask = hn::Mask<Floats>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE int lanes() { return static_cast<int>(hn::Lanes(Floats())); }
HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector read(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void write(Vector value, float* to) { hn::StoreU(value, Floats(), to); }
HWY_INLINE Vector one_where(Mask mask) { return hn::IfThenElseZero(mask, all(1)); }

template <typename... Rest>
HWY_INLINE Vector polynomial(Vector x, float leading, Rest... rest) {
  Vector sum = all(leading);
  ((sum = hn::MulAdd(sum, x, all(rest))), ...);
  return sum;
}

// Unlike the processor's own, these propagate NaN from either side.
HWY_INLINE Vector larger(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Vector smaller(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

HWY_INLINE Vector power_of_two(hn::Vec<Integers> exponent) {
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(Integers(), 127))));
}

// exp(x - n ln 2) for the nearest whole n, with ln 2 in two parts so that the first product is exact.
HWY_INLINE Vector exponential_of_rest(Vector x, Vector n) {
  const Vector r = hn::NegMulAdd(n, all(1.42860677e-6f), hn::NegMulAdd(n, all(0.693145752f), x));
  return polynomial(r, 0.00138145749f, 0.00836873976f, 0.04166839f, 0.166665204f, 0.499999934f, 1.0f, 1.0f);
}

HWY_INLINE Vector exponential(Vector x) {
  // Lanes that vanish compute exp(0) instead, because underflow is slow on some processors.
  const Mask vanishes = hn::Lt(x, all(-104));
  x = hn::IfThenZeroElse(vanishes, hn::IfThenElse(hn::Gt(x, all(89)), all(89), x));
  const auto n = hn::NearestInt(hn::Mul(x, all(1.44269504f)));
  const Vector fraction = exponential_of_rest(x, hn::ConvertTo(Floats(), n));

  // Two factors reach subnormal and infinite results, which one exponent field cannot.
  const auto half = hn::ShiftRight<1>(n);
  const Vector result = hn::Mul(hn::Mul(fraction, power_of_two(half)), power_of_two(hn::Sub(n, half)));
  return hn::IfThenZeroElse(vanishes, result);
}

// Up to this size of x, exp(x) and its reciprocal are normal numbers.
constexpr float kModerate = 87;

// A quicker exponential for such x.
HWY_INLINE Vector moderate_exponential(Vector x) {
  // Adding this rounds to a whole number, and leaves it with the exponent's bias in the last bits.
  const Vector rounder = all(0x1.8p23f + 127);
  const Vector rounded = hn::MulAdd(x, all(1.44269504f), rounder);
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Integers(), rounded)));
  return hn::Mul(exponential_of_rest(x, hn::Sub(rounded, rounder)), power);
}

// The same for any x <= 0. It gives zero where the result is about to become subnormal.
HWY_INLINE Vector decay(Vector x) {
  const Mask vanishes = hn::Lt(x, all(-kModerate));
  return hn::IfThenZeroElse(vanishes, moderate_exponential(hn::IfThenZeroElse(vanishes, x)));
}

HWY_INLINE Vector moderate_sigmoid(Vector x) {
  return hn::Div(all(1), hn::Add(moderate_exponential(hn::Neg(x)), all(1)));
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exponential(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, all(0)), small, all(1)), hn::Add(small, all(1)));
}

// log(1 + u) is 2 atanh(u / (2 + u)), whose series is short for u in [0, 1].
HWY_INLINE Vector softplus(Vector x) {
  const Vector small = exponential(hn::Neg(hn::Abs(x)));
  const Vector ratio = hn::Div(small, hn::Add(small, all(2)));
  const Vector series =
      polynomial(hn::Mul(ratio, ratio), 2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f);
  return hn::MulAdd(ratio, series, larger(x, all(0)));
}

HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = hn::Mul(
      size, polynomial(hn::Mul(x, x), 0.0164585421f, -0.0526840348f, 0.133209403f, -0.333329574f, 1.0f));
  const Vector small = decay(hn::Mul(size, all(-2)));
  const Vector far = hn::Div(hn::Sub(all(1), small), hn::Add(all(1), small));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, all(0.55f)), near, far), x);
}

// erfc(z) for z >= 0.
HWY_INLINE Vector error_complement(Vector z) {
  const Vector t = hn::Div(all(1), hn::MulAdd(z, all(0.4f), all(1)));
  const Vector scaled = polynomial(t, 0.0512172342f, -0.292044311f, 0.494432194f, -0.184020325f, 0.298322179f,
                                   0.176962268f, 0.229670386f, 0.225459948f);
  return hn::Mul(hn::Mul(scaled, t), decay(hn::Neg(hn::Mul(z, z))));
}

HWY_INLINE Vector error_function(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = hn::Mul(size, polynomial(hn::Mul(x, x), 0.00451232252f, -0.0266469631f, 0.112809912f,
                                               -0.376125126f, 1.12837916f));
  const Vector far = hn::Sub(all(1), error_complement(size));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, all(0.6f)), near, far), x);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = hn::Mul(error_complement(hn::Mul(hn::Abs(x), all(0.707106781f))), all(0.5f));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, all(0)), tail, hn::Sub(all(1), tail)));
}

// (1 + tanh u) / 2 is sigmoid(2u), which does not cancel for negative u.
HWY_INLINE Vector gelu_tanh(Vector x) {
  return hn::Mul(x, sigmoid(hn::Mul(x, polynomial(hn::Mul(x, x), 0.0713548163f, 1.59576912f))));
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
