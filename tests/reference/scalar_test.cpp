#include <array>
#include <cmath>

#include "reference/folding.h"

namespace outpace::basic_testing {
namespace {

double on_reals(Op op, double x, double y = 0) {
  const std::array<Scalar, 2> operands = {{{.real = x}, {.real = y}}};
  return evaluate_scalar(op, DType::f64, DType::f64, operands.data()).real;
}

int64_t on_integers(Op op, DType dtype, int64_t x, int64_t y = 0) {
  const std::array<Scalar, 2> operands = {{{.integer = x}, {.integer = y}}};
  return evaluate_scalar(op, dtype, op >= Op::equal ? DType::boolean : dtype, operands.data()).integer;
}

TEST(Scalar, EveryAcceptedCombinationIsDefined) {
  const std::array<Scalar, 3> operands = {};
  for (int op = 0; op <= static_cast<int>(Op::select); ++op) {
    for (int type = 0; type <= static_cast<int>(DType::boolean); ++type) {
      const auto dtype = static_cast<DType>(type);
      if (!accepts(static_cast<Op>(op), dtype)) continue;
      EXPECT_NO_THROW(evaluate_scalar(static_cast<Op>(op), dtype, dtype, operands.data()));
    }
  }
}

TEST(Scalar, ActivationsMatchKnownValues) {
  EXPECT_NEAR(on_reals(Op::gelu, 1), 0.8413447460685429, 1e-14);
  EXPECT_NEAR(on_reals(Op::gelu_tanh, 1), 0.8411919906082768, 1e-14);
  EXPECT_DOUBLE_EQ(on_reals(Op::softplus, 0), std::log(2));
  EXPECT_EQ(on_reals(Op::softplus, 1000), 1000);
  EXPECT_EQ(on_reals(Op::sigmoid, -1000), 0);
}

TEST(Scalar, FloatEdgeCases) {
  EXPECT_EQ(on_reals(Op::round, 2.5), 2);
  EXPECT_EQ(on_reals(Op::round, -3.5), -4);
  EXPECT_EQ(on_reals(Op::rem, -7, 4), -3);
  for (const Op op : {Op::min, Op::max}) {
    EXPECT_TRUE(std::isnan(on_reals(op, NAN, 1)));
    EXPECT_TRUE(std::isnan(on_reals(op, 1, NAN)));
  }
}

TEST(Scalar, IntegerDivisionNeverTraps) {
  EXPECT_EQ(on_integers(Op::div, DType::i32, -7, 2), -3);
  EXPECT_EQ(on_integers(Op::rem, DType::i32, -7, 2), -1);
  EXPECT_EQ(on_integers(Op::div, DType::i32, 5, 0), 0);
  EXPECT_EQ(on_integers(Op::rem, DType::i32, 5, 0), 0);
  EXPECT_EQ(on_integers(Op::div, DType::i64, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(on_integers(Op::rem, DType::i64, INT64_MIN, -1), 0);
}

TEST(Scalar, IntegersKeepTheirWidthAndSign) {
  EXPECT_EQ(on_integers(Op::add, DType::i8, 127, 1), -128);
  EXPECT_EQ(on_integers(Op::bit_not, DType::u8, 1), 254);
  EXPECT_EQ(on_integers(Op::bit_not, DType::boolean, 1), 0);
  EXPECT_EQ(on_integers(Op::less, DType::u64, 1, -1), 1);
  EXPECT_EQ(on_integers(Op::div, DType::u64, -1, 2), INT64_MAX);
  EXPECT_EQ(on_integers(Op::shift_left, DType::u8, 255, 4), 240);
  EXPECT_EQ(on_integers(Op::shift_right, DType::u64, -1, 64), 0);
  EXPECT_EQ(on_integers(Op::pow, DType::i64, 3, 39), 4052555153018976267);
  EXPECT_EQ(on_integers(Op::pow, DType::i64, -1, -3), -1);
  EXPECT_EQ(on_integers(Op::pow, DType::i64, 2, -1), 0);
}

}  // namespace
}  // namespace outpace::basic_testing
