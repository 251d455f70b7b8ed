#include "ir/decompose.h"

#include <cmath>

#include "base/compare.h"
#include "base/helpers.h"
#include "reference/evaluator.h"

namespace outpace::basic_testing {
namespace {

// The evaluator computes these kinds directly, so it is an independent check of their decompositions.
class DecomposeTest : public ::testing::Test {
 protected:
  Value random_value(const Shape& shape, DType dtype = DType::f32) {
    return builder.constant(noise(dtype, shape, random));
  }

  double error_of(Value value) {
    const Value parts = decompose(value);
    EXPECT_NE(parts.kind(), value.kind());
    EXPECT_EQ(parts.dtype(), value.dtype());
    verify(builder.graph());
    return difference(*folding.fold(parts), *folding.fold(value)).relative_l2;
  }

  Builder builder;
  ConstantFolding folding;
  std::mt19937 random{3};
};

TEST_F(DecomposeTest, SoftmaxDoesNotOverflow) {
  for (int axis = 0; axis < 3; ++axis)
    EXPECT_LT(error_of(softmax(random_value({2, 5, 3}) + 1000, axis)), 1e-6);
}

TEST_F(DecomposeTest, NormOverAnyAxes) {
  for (const bool centered : {true, false}) {
    for (const Axes& axes : {Axes{2}, Axes{1}, Axes{0, 2}}) {
      EXPECT_LT(error_of(norm(random_value({3, 4, 5}), {axes, 0.1, centered})), 1e-6);
    }
  }
}

TEST_F(DecomposeTest, HalfPrecisionNormHasRoomForItsSquares) {
  EXPECT_LT(error_of(norm(random_value({2, 64}, DType::f16) * 1000, {{1}, 1e-12})), 1e-3);
}

TEST_F(DecomposeTest, AttentionWithMaskedRows) {
  const Value query = random_value({2, 3, 2, 4});
  const Value key = random_value({2, 3, 3, 4});
  const Value value = random_value({2, 3, 3, 5});
  const Value bias =
      builder.constant(Tensor::of(DType::f32, {2, 3}, {-INFINITY, -INFINITY, -INFINITY, 1, -INFINITY, 0}));
  EXPECT_LT(error_of(attention(query, key, value, std::nullopt, {0.5})), 1e-6);
  const Value undefined = attention(query, key, value, bias, {0.5});
  const Value zeroed = attention(query, key, value, bias, {0.5, Attention::Zeroed::masked_rows});
  EXPECT_LT(error_of(undefined), 1e-6);
  EXPECT_LT(error_of(zeroed), 1e-6);
  EXPECT_TRUE(std::isnan(folding.fold(undefined)->real_at(0)));
  EXPECT_EQ(folding.fold(zeroed)->real_at(0), 0);
  const Value mask = builder.constant(Tensor::of(DType::boolean, {3}, {1, 0, 1}));
  EXPECT_LT(error_of(attention(query, key, value, bias, {0.5, Attention::Zeroed::nan_rows, -2}, mask)), 1e-6);
}

}  // namespace
}  // namespace outpace::basic_testing
