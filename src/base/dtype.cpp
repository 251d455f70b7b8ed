#include "base/dtype.h"
#include "base/wrapping.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace outpace {
namespace {

struct Traits {
  std::string_view name;
  int size;
};

constexpr std::array<Traits, 13> kTraits = {{{"float32", 4},
                                             {"float16", 2},
                                             {"bfloat16", 2},
                                             {"float64", 8},
                                             {"int8", 1},
                                             {"int16", 2},
                                             {"int32", 4},
                                             {"int64", 8},
                                             {"uint8", 1},
                                             {"uint16", 2},
                                             {"uint32", 4},
                                             {"uint64", 8},
                                             {"bool", 1}}};

constexpr int32_t kInfinityBits = 0x7f800000;
constexpr int32_t kMagnitudeMask = 0x7fffffff;
constexpr uint32_t kF16BiasGap = (127U - 15U) << 23;

// A choice by masks, so that loops over the conversions have no branch and vectorize.
inline uint32_t choose(bool condition, uint32_t if_true, uint32_t if_false) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

inline uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

inline uint16_t f16_bits(float value) {
  constexpr int32_t kSmallestNormal = std::bit_cast<int32_t>(0x1p-14F);
  constexpr int32_t kOverflow = std::bit_cast<int32_t>(0x1p16F);
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto magnitude = static_cast<int32_t>(bits & kMagnitudeMask);
  // Floats near 0.5 are spaced as f16's subnormals are, so this addition does their rounding.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  uint32_t result = shift_to_nearest_even(magnitude - kF16BiasGap, 13);
  result = choose(magnitude < kSmallestNormal, subnormal, result);
  result = choose(magnitude >= kOverflow, 0x7c00, result);
  result = choose(magnitude > kInfinityBits, 0x7e00, result);
  return static_cast<uint16_t>(result | ((bits >> 16) & 0x8000));
}

inline uint16_t bf16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = static_cast<int32_t>(bits & kMagnitudeMask) > kInfinityBits;
  return static_cast<uint16_t>(choose(is_nan, (bits >> 16) | 0x40, shift_to_nearest_even(bits, 16)));
}

// An inexact result gets an odd last bit, so that rounding it again equals rounding `value` once.
float narrowed_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (!std::isfinite(nearest) || nearest == value) return nearest;
  const uint32_t toward_zero =
      std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0);
  return std::bit_cast<float>(toward_zero | 1);
}

uint64_t saturated(DType type, double value) {
  if (std::isnan(value)) return 0;
  const bool is_signed = is_signed_integer(type);
  const int digits = 8 * size_of(type) - (is_signed ? 1 : 0);
  const uint64_t highest = ~uint64_t{0} >> (64 - digits);
  const double limit = std::ldexp(1.0, digits);
  if (value >= limit) return highest;
  if (!is_signed) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= -limit ? ~highest : static_cast<uint64_t>(static_cast<int64_t>(value));
}

}  // namespace

int size_of(DType type) { return kTraits[static_cast<int>(type)].size; }
std::string_view name_of(DType type) { return kTraits[static_cast<int>(type)].name; }
bool is_float(DType type) { return type <= DType::f64; }
bool is_signed_integer(DType type) { return type >= DType::i8 && type <= DType::i64; }
bool is_half(DType type) { return type == DType::f16 || type == DType::bf16; }
DType computed_as(DType type) { return is_half(type) ? DType::f32 : type; }

uint16_t to_f16(float value) { return f16_bits(value); }
uint16_t to_bf16(float value) { return bf16_bits(value); }

void to_f16(const float* values, uint16_t* bits, int64_t count) {
  for (int64_t i = 0; i < count; ++i) bits[i] = f16_bits(values[i]);
}

void to_bf16(const float* values, uint16_t* bits, int64_t count) {
  for (int64_t i = 0; i < count; ++i) bits[i] = bf16_bits(values[i]);
}

float from_f16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  uint32_t result = (magnitude << 13) + kF16BiasGap;
  result =
      choose(magnitude < 0x400, std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F), result);
  result = choose(magnitude >= 0x7c00, (magnitude << 13) | kInfinityBits, result);
  return std::bit_cast<float>(sign | result);
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint8_t to_f8(float value) {
  if (std::isnan(value)) return 0x7F;
  const float magnitude = std::min(std::abs(value), 448.0F);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  // From 2^14 on, floats are as far apart as the subnormal codes are.
  const uint32_t code = magnitude < 0x1p-6F ? std::bit_cast<uint32_t>(magnitude + 0x1p14F)
                                            : ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - (120 << 3);
  return static_cast<uint8_t>(code | (std::signbit(value) ? 0x80 : 0));
}

float from_f8(uint8_t bits) {
  const uint32_t code = bits & 0x7F;
  if (code == 0x7F) return NAN;
  const float magnitude =
      code < 8 ? static_cast<float>(code) * 0x1p-9F : std::bit_cast<float>((code + (120 << 3)) << 20);
  return code == bits ? magnitude : -magnitude;
}

Scalar Scalar::of(DType type, double value) {
  switch (type) {
    case DType::f64: return {.real = value};
    case DType::f32: return {.real = static_cast<float>(value)};
    case DType::f16: return {.real = from_f16(to_f16(narrowed_to_odd(value)))};
    case DType::bf16: return {.real = from_bf16(to_bf16(narrowed_to_odd(value)))};
    case DType::boolean: return {.integer = value != 0 && value != -std::numeric_limits<double>::infinity()};
    default: return {.integer = static_cast<int64_t>(saturated(type, value))};
  }
}

Scalar Scalar::wrapped(DType type, uint64_t value) { return {.integer = Wrapping(type)(value)}; }

Scalar convert(Scalar value, DType from, DType to) {
  if (to == DType::boolean) return {.integer = is_float(from) ? value.real != 0 : value.integer != 0};
  if (is_float(from)) return Scalar::of(to, value.real);
  const auto bits = static_cast<uint64_t>(value.integer);
  if (!is_float(to)) return Scalar::wrapped(to, bits);
  // Going through a double would round a 64-bit integer twice.
  if (to == DType::f32) {
    return {.real = from == DType::u64 ? static_cast<float>(bits) : static_cast<float>(value.integer)};
  }
  return Scalar::of(to, from == DType::u64 ? static_cast<double>(bits) : static_cast<double>(value.integer));
}

}  // namespace outpace
