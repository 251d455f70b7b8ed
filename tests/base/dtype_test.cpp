#include "base/dtype.h"

#include <cmath>
#include <limits>

#include "base/helpers.h"

namespace outpace::basic_testing {
namespace {

// Each finite value survives, and the points around the midpoint to the next one round correctly.
void check_rounding(uint16_t (*encode)(float), float (*decode)(uint16_t), uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float value = decode(bits);
    const float midpoint = value + (decode(bits + 1) - value) / 2;
    ASSERT_EQ(encode(value), bits);
    ASSERT_EQ(encode(-value), bits | 0x8000);
    ASSERT_EQ(encode(std::nextafter(midpoint, 0.0F)), bits);
    ASSERT_EQ(encode(midpoint), bits + bits % 2);
    ASSERT_EQ(encode(std::nextafter(midpoint, INFINITY)), bits + 1);
  }
  EXPECT_EQ(encode(INFINITY), infinity);
  EXPECT_EQ(encode(std::numeric_limits<float>::max()), infinity);
  EXPECT_EQ(decode(encode(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(decode(encode(NAN))));
  EXPECT_TRUE(std::isnan(decode(encode(std::numeric_limits<float>::signaling_NaN()))));
}

TEST(DType, F16RoundsToNearestEven) {
  check_rounding(to_f16, from_f16, 0x7c00);
  EXPECT_EQ(from_f16(0x3c00), 1);
  EXPECT_EQ(from_f16(1), 0x1p-24F);
  EXPECT_EQ(from_f16(to_f16(65519)), 65504);
  EXPECT_EQ(from_f16(to_f16(65520)), INFINITY);
}

TEST(DType, Bf16RoundsToNearestEven) {
  check_rounding(to_bf16, from_bf16, 0x7f80);
  EXPECT_EQ(from_bf16(0x3f80), 1);
}

TEST(DType, DoublesAreRoundedOnlyOnce) {
  EXPECT_EQ(Scalar::of(DType::f16, 1 + 0x1p-11 + 0x1p-40).real, 1 + 0x1p-10);
  EXPECT_EQ(Scalar::of(DType::f16, 1 + 0x3p-11 - 0x1p-40).real, 1 + 0x1p-10);
}

TEST(DType, FloatsSaturateIntoIntegers) {
  EXPECT_EQ(Scalar::of(DType::i8, -3.9).integer, -3);
  EXPECT_EQ(Scalar::of(DType::i8, 300).integer, 127);
  EXPECT_EQ(Scalar::of(DType::u8, -5).integer, 0);
  EXPECT_EQ(Scalar::of(DType::i32, NAN).integer, 0);
  EXPECT_EQ(Scalar::of(DType::i64, 0x1p63).integer, INT64_MAX);
  EXPECT_EQ(Scalar::of(DType::i64, -INFINITY).integer, INT64_MIN);
  EXPECT_EQ(Scalar::of(DType::u64, INFINITY).integer, -1);
  EXPECT_EQ(Scalar::of(DType::boolean, -INFINITY).integer, 0);
}

TEST(DType, IntegersWrapIntoIntegers) {
  EXPECT_EQ(convert({.integer = 200}, DType::i32, DType::i8).integer, -56);
  EXPECT_EQ(convert({.integer = -1}, DType::i8, DType::u16).integer, 65535);
  EXPECT_EQ(convert({.integer = -1}, DType::u64, DType::f64).real, 0x1p64);
}

TEST(DType, AllButZeroConvertsToTrue) {
  EXPECT_EQ(convert({.integer = 256}, DType::i32, DType::boolean).integer, 1);
  EXPECT_EQ(convert({.real = -INFINITY}, DType::f32, DType::boolean).integer, 1);
  EXPECT_EQ(convert({.real = -0.0}, DType::f32, DType::boolean).integer, 0);
}

}  // namespace
}  // namespace outpace::basic_testing
