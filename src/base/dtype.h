#pragma once

#include <cstdint>
#include <string_view>

namespace outpace {

enum class DType : uint8_t { f32, f16, bf16, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean };

int size_of(DType type);
std::string_view name_of(DType type);  // as NumPy spells it: "float32", "bfloat16", "bool"
bool is_float(DType type);
bool is_signed_integer(DType type);
bool is_half(DType type);  // f16 or bf16
constexpr bool is_byte(DType type) { return type == DType::u8 || type == DType::i8; }
DType computed_as(DType type);  // f32 for a half, and otherwise the type itself

// Conversions round to nearest even and keep infinities and NaN.
uint16_t to_f16(float value);
uint16_t to_bf16(float value);
float from_f16(uint16_t bits);
float from_bf16(uint16_t bits);
// Float8 is E4M3, which has no infinities, so this saturates at 448.
uint8_t to_f8(float value);
float from_f8(uint8_t bits);
void to_f16(const float* values, uint16_t* bits, int64_t count);
void to_bf16(const float* values, uint16_t* bits, int64_t count);

// One element of any type: `real` holds the floating types, `integer` all others (u64 by its bits).
struct Scalar {
  double real = 0;
  int64_t integer = 0;

  // `value` as an element of `type`. Infinities become an integer type's limits.
  static Scalar of(DType type, double value);
  // `value` wrapped into the range of an integer `type`.
  static Scalar wrapped(DType type, uint64_t value);
};

// To an integer: toward zero and saturating from floats (NaN gives 0), wrapping from integers.
// To a boolean: whether the value is not zero.
Scalar convert(Scalar value, DType from, DType to);

}  // namespace outpace
