#include "base/tensor.h"

#include <algorithm>
#include <cmath>

#include "base/compare.h"
#include "base/helpers.h"

namespace outpace::basic_testing {
namespace {

void check_gathered(const Tensor& source, const Shape& shape, const Shape& strides, int64_t offset) {
  const Tensor result = source.gathered(shape, strides, offset);
  ASSERT_EQ(result.shape(), shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    ASSERT_EQ(result.real_at(i), source.real_at(offset + offset_of(coordinates_of(i, shape), strides)));
  }
}

TEST(Shape, RejectsNegativeAndOverflowingExtents) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 5}), 0);
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "negative", [] { element_count({2, -1}); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "too many", [] { element_count({1L << 32, 1L << 32}); }));
}

TEST(Tensor, HoldsEveryType) {
  for (int type = 0; type < static_cast<int>(DType::boolean); ++type) {
    const Tensor tensor = counting(DType::f32, {2, 2}).converted(static_cast<DType>(type));
    EXPECT_EQ(tensor.integers(), (Shape{0, 1, 2, 3}));
    EXPECT_EQ(reals_of(tensor.converted(DType::f32)), (Reals{0, 1, 2, 3}));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.bytes()) % 64, 0);
  }
}

TEST(Tensor, BulkConversionEqualsScalarConversion) {
  std::mt19937 random(1);
  const Tensor any_bits(DType::f32, {300001});
  std::generate_n(any_bits.data<uint32_t>(), any_bits.size(), std::ref(random));
  const Tensor f16 = any_bits.converted(DType::f16);
  const Tensor bf16 = any_bits.converted(DType::bf16);
  for (int64_t i = 0; i < any_bits.size(); ++i) {
    ASSERT_EQ(f16.data<uint16_t>()[i], to_f16(any_bits.data<float>()[i]));
    ASSERT_EQ(bf16.data<uint16_t>()[i], to_bf16(any_bits.data<float>()[i]));
  }
}

TEST(Tensor, GathersAnyStrides) {
  std::mt19937 random(2);
  for (const DType dtype : {DType::i8, DType::f16, DType::f32, DType::f64}) {
    const Tensor source = noise(dtype, {201}, random);
    for (int trial = 0; trial < 100; ++trial) {
      Shape shape(between(0, 4, random));
      Shape strides(shape.size());
      for (int64_t& extent : shape) extent = between(0, 4, random);
      for (int64_t& stride : strides) stride = between(-8, 8, random);
      check_gathered(source, shape, strides, 100);
    }
  }
}

TEST(Tensor, TransposesAcrossTilesAndThreads) {
  const Tensor source = counting(DType::i32, {11, 131, 101});
  for (const Axes& order : {Axes{0, 2, 1}, Axes{2, 0, 1}, Axes{1, 0, 2}}) {
    check_gathered(source, permuted(source.shape(), order),
                   permuted(row_major_strides(source.shape()), order), 0);
  }
}

TEST(Tensor, RefusesAViewOutsideItself) {
  EXPECT_TRUE(
      fails_with(ErrorKind::internal, "inside", [] { counting(DType::f32, {4}).gathered({3}, {2}, 0); }));
}

TEST(Tensor, ReportsExhaustedMemory) {
  EXPECT_TRUE(
      fails_with(ErrorKind::device, "out of host memory", [] { return Tensor(DType::f64, {1L << 48}); }));
}

Difference difference_of(const Reals& actual, const Reals& expected) {
  return difference(Tensor::of(DType::f64, {std::ssize(actual)}, actual),
                    Tensor::of(DType::f64, {std::ssize(expected)}, expected));
}

TEST(Difference, MeasuresAgainstTheExpectedNorm) {
  const Difference result = difference_of({3, -5}, {3, -4});
  EXPECT_DOUBLE_EQ(result.relative_l2, 0.2);
  EXPECT_EQ(result.max_abs, 1);
  EXPECT_EQ(result.max_magnitude, 4);
  EXPECT_TRUE(result.same_shape_and_type);
  EXPECT_EQ(difference_of({0.5}, {0}).relative_l2, 0.5);
  EXPECT_EQ(difference_of({}, {}).relative_l2, 0);
  EXPECT_DOUBLE_EQ(difference_of({2e300}, {1e300}).relative_l2, 1);
}

TEST(Difference, NonFiniteValuesMustCoincide) {
  EXPECT_EQ(difference_of({NAN, INFINITY, 1}, {NAN, INFINITY, 2}).relative_l2, 0.5);
  EXPECT_EQ(difference_of({NAN}, {1}).relative_l2, INFINITY);
  EXPECT_EQ(difference_of({1}, {NAN}).max_abs, INFINITY);
  EXPECT_EQ(difference_of({INFINITY}, {-INFINITY}).relative_l2, INFINITY);
}

TEST(Difference, TellsApartShapesTypesAndLargeIntegers) {
  EXPECT_EQ(difference_of({1}, {1, 1}).relative_l2, INFINITY);
  EXPECT_FALSE(difference_of({1}, {1, 1}).same_shape_and_type);
  EXPECT_FALSE(difference(counting(DType::f32, {2}), counting(DType::i32, {2})).same_shape_and_type);
  EXPECT_EQ(
      difference(Tensor::of_integers({}, {INT64_MAX - 1}), Tensor::of_integers({}, {INT64_MAX})).max_abs, 1);
}

}  // namespace
}  // namespace outpace::basic_testing
