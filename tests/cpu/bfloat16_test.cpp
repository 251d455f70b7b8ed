// These networks keep to numbers that bfloat16 holds exactly, so they are as accurate as at float32.
#include <cmath>

#include "cpu/epilogues.h"
#include "cpu/onednn.h"

namespace outpace::cpu {
namespace {

// Zeros, and one in `sparsity` plus or minus `magnitude`.
Tensor coarse(Case& test, const Shape& shape, double magnitude, int64_t sparsity) {
  std::vector<double> values(element_count(shape));
  for (double& value : values)
    value = test.between(1, sparsity) == 1 ? test.any_of({-magnitude, magnitude}) : 0;
  return Tensor::of(DType::f32, shape, values);
}

// Halves the step between the values of `x`.
Value coarse_conv(Case& test, Value x, int64_t taps, int64_t groups) {
  const int64_t channels = x.extent(1) / groups;
  const Tensor weights =
      coarse(test, {x.extent(1), channels, taps, taps}, 0.5, ceil_div(channels * taps * taps, 12));
  return conv(x, test.constant(weights),
              {{1, 1}, {1, 1}, {taps / 2, taps / 2}, {taps / 2, taps / 2}, groups});
}

Value bounded(Value x) { return minimum(maximum(x, -30), 30); }

Value residual_network(Case& test, int64_t channels, int64_t side) {
  const auto layer = [&](Value x) {
    return coarse_conv(test, x, test.any_of({1, 3, 3, 5}), test.any_of<int64_t>({1, 1, 1, 2, channels}));
  };
  const Value bias = test.constant(coarse(test, {1, channels, 1, 1}, 1, 1));
  const Value first = bounded(layer(test.input(coarse(test, {1, channels, side, side}, 1, 1))) + bias);
  Value second = layer(first);
  // Beyond what is applied in registers.
  if (test.one_in(2)) second = map(Op::abs, {second});
  return to_channels_last(layer(bounded(second + first)) + bias);
}

TEST(CpuBfloat16, ConvolutionsReadAndWritePairsOfChannels) {
  if (!offers_bf16()) GTEST_SKIP() << "this CPU has no bfloat16 instructions";
  std::string tactics;
  for (int seed = 0; seed < case_count(80); ++seed) {
    Case test(seed);
    const auto channels = test.any_of<int64_t>({2, 6, 18, 24, 40, 64, 70, 132});
    const int64_t side = test.any_of<int64_t>({1, 5, channels > 70 ? 8 : 16});
    ASSERT_TRUE(test.matches({residual_network(test, channels, side)}, 2e-5, Precision::bf16))
        << "seed " << seed;
    tactics += test.tactics();
  }
  if (onednn::has_matrix_units()) return;
  for (const char* kernel : {"direct", "depthwise"})
    EXPECT_NE(tactics.find(kernel), std::string::npos) << kernel;
}

// Coarse filters never take Winograd's method, so this has the usual error.
TEST(CpuBfloat16, WinogradsMethodWidensItsInput) {
  if (!offers_bf16() || onednn::has_matrix_units())
    GTEST_SKIP() << "our own kernels do not take bfloat16 here";
  Case test;
  const Value y = conv(bounded(test.input(Shape{1, 64, 48, 48})), test.constant(Shape{64, 64, 5, 5}),
                       {{1, 1}, {1, 1}, {2, 2}, {2, 2}, 1});
  EXPECT_TRUE(test.matches({to_channels_last(y)}, 4e-2, Precision::bf16));
  EXPECT_NE(test.tactics().find("winograd"), std::string::npos);
}

TEST(CpuBfloat16, ProductsMayBeDeepOrHaveOneRow) {
  if (!offers_bf16()) GTEST_SKIP() << "this CPU has no bfloat16 instructions";
  for (const int64_t rows : {1, 19}) {
    Case test;
    const Value x = test.input(coarse(test, {rows, 2502}, 1, 1));
    const Value hidden = bounded(matmul(x, test.constant(coarse(test, {2502, 300}, 0.5, 20))));
    EXPECT_TRUE(
        test.matches({matmul(hidden, test.constant(coarse(test, {300, 141}, 0.5, 1)))}, 0, Precision::bf16));
  }
}

TEST(CpuBfloat16, SlicesMayStartInTheMiddleOfAPair) {
  if (!offers_bf16()) GTEST_SKIP() << "this CPU has no bfloat16 instructions";
  for (const int64_t skipped : {0, 1, 2}) {
    Case test;
    const Value wide = bounded(coarse_conv(test, test.input(coarse(test, {1, 36, 12, 12}, 1, 1)), 1, 1));
    const Value narrow = bounded(coarse_conv(test, slice_axis(wide, 1, skipped, 18), 3, 1));
    const Value joined = concat({slice_axis(wide, 1, 0, skipped + 1), narrow}, 1);
    EXPECT_TRUE(test.matches({coarse_conv(test, joined, 1, 1)}, 2e-5, Precision::bf16));
  }
}

TEST(CpuBfloat16, PoolsTakeTheirTapsFromMemory) {
  if (!offers_bf16()) GTEST_SKIP() << "this CPU has no bfloat16 instructions";
  for (const double outside : {-HUGE_VAL, 0.0, 0.1}) {
    Case test;
    const Value x = bounded(coarse_conv(test, test.input(coarse(test, {1, 40, 13, 13}, 1, 1)), 1, 1));
    const Value padded = pad(x, {0, 0, 1, 0}, {0, 0, 1, 0}, test.scalar(outside));
    const auto tap = [&](int64_t row) { return slice_axis(padded, 2, row, 13); };
    const Value pooled = map(Op::max, {map(Op::max, {tap(0), tap(1)}), tap(2)});
    EXPECT_TRUE(test.matches({to_channels_last(pooled)}, 0, Precision::bf16));
  }
}

}  // namespace
}  // namespace outpace::cpu
