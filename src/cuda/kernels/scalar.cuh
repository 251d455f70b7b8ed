// The scalar functions, named op_ and their name in ir/op.h. With OUTPACE_HALF_PRECISION, results
// are about to be rounded to 16 bits, and a few functions trade their last digits for speed.
#pragma once

#include "common.cuh"

template <typename T>
constexpr bool kIsReal = kSame<T, f32> || kSame<T, f64>;
template <typename T>
constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(0);

template <typename To, typename From>
DEVICE auto op_cast(From x) {
  if constexpr (kIsHalf<To>) {
    return widen(narrow<To>(static_cast<f32>(x)));
  } else if constexpr (kSame<From, f32> && kSame<To, u8>) {
    return static_cast<u8>(static_cast<u32>(fminf(fmaxf(x, 0), 255)));
  } else if constexpr (kIsReal<From> && !kIsReal<To> && !kSame<To, bool>) {
    constexpr To kMost = static_cast<To>(~0ULL >> (64 - 8 * sizeof(To) + (kIsSigned<To> ? 1 : 0)));
    constexpr To kLeast = kIsSigned<To> ? static_cast<To>(-kMost - 1) : To{0};
    if (x != x) return To{0};
    return x >= static_cast<From>(kMost) ? kMost
                                         : (x <= static_cast<From>(kLeast) ? kLeast : static_cast<To>(x));
  } else if constexpr (kIsByte<From> && kSame<To, f32>) {
    return __uint_as_float(kWholeBits + x) - kWhole;
  } else {
    return static_cast<To>(x);
  }
}

// op_cast<To>(op_round(steps) + zero_point) for a byte and a whole zero point.
template <typename To>
DEVICE To op_quantize(f32 steps, f32 zero_point) {
  constexpr f32 kLeast = kIsSigned<To> ? -128 : 0;
  const f32 within = fminf(fmaxf(steps, kLeast - zero_point), kLeast + 255 - zero_point);
  const auto result = static_cast<To>(__float_as_uint(within + kWhole) + static_cast<i32>(zero_point));
  return kIsSigned<To> && steps != steps ? To{0} : result;
}

// That byte as a float, plus a whole number. It never leaves the floats, which saves half the instructions.
template <typename To, bool MayBeNan>
DEVICE f32 op_quantized_plus(f32 steps, f32 zero_point, f32 addend) {
  constexpr f32 kLeast = kIsSigned<To> ? -128 : 0;
  const f32 within = fminf(fmaxf(steps, kLeast - zero_point), kLeast + 255 - zero_point);
  return MayBeNan && kIsSigned<To> && steps != steps ? addend
                                                     : (within + kWhole) - (kWhole - zero_point - addend);
}

// x / scale, for a quotient that becomes a byte. Correcting a product with the rounded reciprocal by its
// remainder gives the division's own result (Markstein), at a fraction of its cost when lanes share the
// scale.
DEVICE f32 op_steps(f32 x, f32 scale) {
  const f32 size = fabsf(scale), to_middle = size < 0x1p-60F ? 0x1p64F : (size > 0x1p60F ? 0x1p-64F : 1.0F);
  const f32 dividend = x * to_middle, divisor = scale * to_middle;
  const f32 reciprocal = 1 / divisor, rough = dividend * reciprocal, largest = reciprocal == 0 ? 0 : 0x1p40F;
  return fabsf(rough) < largest ? fmaf(fmaf(-rough, divisor, dividend), reciprocal, rough) : rough;
}

// As to_f8 and from_f8 in base/dtype.h.
DEVICE u8 op_to_float8(f32 x) {
#if OUTPACE_CAPABILITY >= 89
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0F), "f"(x));
  return static_cast<u8>(pair);
#else
  const f32 magnitude = fminf(fabsf(x), 448.0F);
  const u32 bits = __float_as_uint(magnitude);
  const u32 code = magnitude < 0x1p-6F ? __float_as_uint(magnitude + 0x1p14F)
                                       : ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - (120 << 3);
  return static_cast<u8>(x != x ? 0x7F : code | (__float_as_uint(x) >> 24 & 0x80));
#endif
}

// These two store whole vectors of what op_quantize and op_to_float8 give. One instruction converts two
// lanes.
template <int N, typename To>
DEVICE void store_quantized(To* destination, const f32 (&steps)[N], f32 zero_point, bool has_zero_point) {
#ifdef __CUDA_ARCH__
  if constexpr (N % 4 == 0) {
    Pack<To, N> pack = {};
    const auto whole = [&](f32 x) {
      return __float2int_rn(has_zero_point ? (x + kWhole) - (kWhole - zero_point) : x);
    };
    UNROLL for (int i = N - 2; i >= 0; i -= 2) {
      u32& word = pack.words[i / 4];
      const i32 high = whole(steps[i + 1]), low = whole(steps[i]);
      if constexpr (kIsSigned<To>) {
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
      } else {
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
      }
    }
    *reinterpret_cast<Pack<To, N>*>(destination) = pack;
    return;
  }
#endif
  To bytes[N];
  UNROLL for (int lane = 0; lane < N; ++lane) bytes[lane] = op_quantize<To>(steps[lane], zero_point);
  store_pack<N>(destination, bytes);
}

template <int N>
DEVICE void store_float8(u8* destination, const f32 (&values)[N]) {
#if OUTPACE_CAPABILITY >= 89
  if constexpr (N % 4 == 0) {
    Pack<u8, N> pack;
    UNROLL for (int i = 0; i < N; i += 4) {
      asm("{ .reg .b16 a, b; cvt.rn.satfinite.e4m3x2.f32 a, %2, %1; cvt.rn.satfinite.e4m3x2.f32 b, %4, %3; "
          "mov.b32 %0, {a, b}; }"
          : "=r"(pack.words[i / 4])
          : "f"(values[i]), "f"(values[i + 1]), "f"(values[i + 2]), "f"(values[i + 3]));
    }
    *reinterpret_cast<Pack<u8, N>*>(destination) = pack;
    return;
  }
#endif
  u8 codes[N];
  UNROLL for (int lane = 0; lane < N; ++lane) codes[lane] = op_to_float8(values[lane]);
  store_pack<N>(destination, codes);
}

DEVICE f32 op_from_float8(u8 code) {
  const auto half = static_cast<u16>((code & 0x80) << 8 | (code & 0x7F) << 7);
  return (code & 0x7F) == 0x7F ? __uint_as_float(0x7FC00000) : 256 * widen(f16{half});
}

// A half is held as an f32, so both types are named.
template <typename To, typename From, typename Held>
DEVICE auto op_bit_cast(Held x) {
  if constexpr (kIsHalf<From>) {
    return narrow<From>(x).bits;
  } else if constexpr (kIsHalf<To>) {
    return widen(To{static_cast<u16>(x)});
  } else if constexpr (kSame<From, f32>) {
    return __float_as_uint(x);
  } else if constexpr (kSame<To, f32>) {
    return __uint_as_float(x);
  } else if constexpr (kSame<From, f64>) {
    return static_cast<u64>(__double_as_longlong(x));
  } else {
    return __longlong_as_double(static_cast<i64>(x));
  }
}

#define REAL_FUNCTION(name, function)                    \
  DEVICE f32 op_##name(f32 x) { return function##f(x); } \
  DEVICE f64 op_##name(f64 x) { return function(x); }    \
  template <typename T>                                  \
  DEVICE T op_##name(T x) {                              \
    return op_cast<T>(function(static_cast<f64>(x)));    \
  }

REAL_FUNCTION(floor, floor)
REAL_FUNCTION(ceil, ceil)
REAL_FUNCTION(round, rint)
REAL_FUNCTION(sqrt, sqrt)
REAL_FUNCTION(exp, exp)
REAL_FUNCTION(expm1, expm1)
REAL_FUNCTION(log, log)
REAL_FUNCTION(log1p, log1p)
REAL_FUNCTION(sin, sin)
REAL_FUNCTION(cos, cos)
REAL_FUNCTION(tan, tan)
REAL_FUNCTION(asin, asin)
REAL_FUNCTION(acos, acos)
REAL_FUNCTION(atan, atan)
REAL_FUNCTION(sinh, sinh)
REAL_FUNCTION(cosh, cosh)
REAL_FUNCTION(exact_tanh, tanh)
REAL_FUNCTION(asinh, asinh)
REAL_FUNCTION(acosh, acosh)
REAL_FUNCTION(atanh, atanh)
REAL_FUNCTION(erf, erf)

// clang-format off
template <typename T> DEVICE T op_add(T a, T b) { return a + b; }
template <typename T> DEVICE T op_sub(T a, T b) { return a - b; }
template <typename T> DEVICE T op_mul(T a, T b) { return a * b; }
template <typename T> DEVICE T op_min(T a, T b) { return a != a || a < b ? a : b; }
template <typename T> DEVICE T op_max(T a, T b) { return a != a || a > b ? a : b; }
template <typename T> DEVICE T op_neg(T x) { return -x; }
template <typename T> DEVICE T op_abs(T x) { return x <= T{0} ? T{0} - x : x; }
template <typename T> DEVICE T op_sign(T x) { return x > T{0} ? T{1} : (x < T{0} ? static_cast<T>(-1) : x); }
template <typename T> DEVICE T op_bit_and(T a, T b) { return a & b; }
template <typename T> DEVICE T op_bit_or(T a, T b) { return a | b; }
template <typename T> DEVICE T op_bit_xor(T a, T b) { return a ^ b; }
template <typename T> DEVICE T op_bit_not(T x) { return ~x; }
template <typename T> DEVICE T op_shift_left(T a, T b) { return static_cast<u64>(b) < 8 * sizeof(T) ? static_cast<u64>(a) << b : 0; }
template <typename T> DEVICE T op_shift_right(T a, T b) { return static_cast<u64>(b) < 8 * sizeof(T) ? a >> b : 0; }
template <typename T> DEVICE bool op_is_nan(T x) { return x != x; }
template <typename T> DEVICE bool op_equal(T a, T b) { return a == b; }
template <typename T> DEVICE bool op_less(T a, T b) { return a < b; }
template <typename T> DEVICE bool op_less_equal(T a, T b) { return a <= b; }
template <typename T> DEVICE T op_select(bool condition, T a, T b) { return condition ? a : b; }
template <typename T> DEVICE T op_tanh(T x) { return op_exact_tanh(x); }
template <typename T> DEVICE T op_sigmoid(T x) { return 1 / (1 + op_exp(-x)); }
template <typename T> DEVICE T op_softplus(T x) { return op_max(x, T{0}) + op_log1p(op_exp(-op_abs(x))); }
template <typename T> DEVICE T op_gelu(T x) { return T(0.5) * x * (1 + op_erf(x * T(0.70710678118654752))); }
// clang-format on

DEVICE bool op_bit_not(bool x) { return !x; }

// The compiler would merge a product into the addition after it and skip its rounding, which makes
// a * b - a * b the rounding error instead of zero. Only the terms of a long sum may be left to that.
template <typename T>
DEVICE T op_term(T a, T b) {
  return a * b;
}
#ifdef __CUDA_ARCH__
DEVICE f32 op_mul(f32 a, f32 b) { return __fmul_rn(a, b); }
DEVICE f64 op_mul(f64 a, f64 b) { return __dmul_rn(a, b); }
#endif

#if OUTPACE_CAPABILITY >= 80
DEVICE f32 op_min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE f32 op_max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

#if defined(OUTPACE_HALF_PRECISION) && defined(__CUDA_ARCH__)
DEVICE f32 op_tanh(f32 x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE f32 op_sigmoid(f32 x) { return __fdividef(1, 1 + __expf(-x)); }
// The polynomial fits atanh(erf(x / sqrt(2))), which puts the result within 3e-5 of the erf form.
DEVICE f32 op_gelu(f32 x) {
  const f32 square = fminf(x * x, 50.0F), half = 0.5F * x;
  return fmaf(half, op_tanh(x * fmaf(square, fmaf(square, -3.51519e-4F, 3.700565e-2F), 0.7975079F)), half);
}
#endif

template <typename T>
DEVICE T op_gelu_tanh(T x) {
  return T(0.5) * x * (1 + op_tanh(T(0.79788456080286536) * (x + T(0.044715) * x * x * x)));
}

template <typename T>
DEVICE T op_div(T a, T b) {
  if constexpr (!kIsReal<T>) {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == static_cast<T>(-1)) return 0 - static_cast<u64>(a);
  }
  return a / b;
}

DEVICE f32 op_rem(f32 a, f32 b) { return fmodf(a, b); }
DEVICE f64 op_rem(f64 a, f64 b) { return fmod(a, b); }
template <typename T>
DEVICE T op_rem(T a, T b) {
  return b == 0 || (kIsSigned<T> && b == static_cast<T>(-1)) ? 0 : a % b;
}

DEVICE f32 op_pow(f32 a, f32 b) { return powf(a, b); }
DEVICE f64 op_pow(f64 a, f64 b) { return pow(a, b); }
template <typename T>
DEVICE T op_pow(T a, T b) {
  if (b < T{0}) return op_abs(a) == 1 ? (b % 2 == 0 ? T{1} : a) : T{0};
  u64 power = 1, square = a;
  for (u64 rest = b; rest != 0; rest /= 2, square *= square) power *= rest % 2 == 0 ? 1 : square;
  return static_cast<T>(power);
}

// An index as a coordinate: a negative one counts from the end, and none leaves the tensor.
template <typename Index, typename T>
DEVICE Index clamp_index(T index, Index extent) {
  if constexpr (sizeof(T) < 4 || kSame<T, i32>) {
    return op_min<Index>(op_max<Index>(index < 0 ? index + extent : index, 0), extent - 1);
  } else {
    const i64 wide = static_cast<i64>(index);
    return static_cast<Index>(op_min<i64>(op_max<i64>(wide < 0 ? wide + extent : wide, 0), extent - 1));
  }
}
