#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "cpu/harness.h"

namespace outpace::cpu {
namespace {

// Heads side by side in each token's row, as a projection leaves them, or one after another.
Value random_heads(Case& test, const Shape& shape) {
  if (test.one_in(2)) return test.one_in(5) ? test.constant(shape) : test.input(shape);
  return permute(test.input({shape[0], shape[2], shape[1], shape[3]}), {0, 2, 1, 3});
}

std::optional<Value> random_bias(Case& test, const Shape& scores) {
  if (test.one_in(4)) return std::nullopt;
  Shape shape = scores;
  for (int64_t& extent : shape) extent = test.one_in(3) ? 1 : extent;
  if (!test.one_in(4)) return broadcast(test.one_in(2) ? test.input(shape) : test.constant(shape), scores);
  std::swap(shape[2], shape[3]);
  return broadcast(permute(test.input(shape), {0, 1, 3, 2}), scores);
}

TEST(CpuAttention, RandomProblemsMatchTheReference) {
  for (int seed = 0; seed < case_count(60); ++seed) {
    Case test(seed);
    const Shape scores = {test.between(1, 2), test.between(1, 3), test.any_of({1, 7, 49, 128}),
                          test.any_of({1, 5, 16, 53, 600})};
    const int64_t width = test.any_of({1, 8, 24});
    const Value queries = random_heads(test, {scores[0], scores[1], scores[2], width});
    const Value keys = random_heads(test, {scores[0], scores[1], scores[3], width});
    const Value values = random_heads(test, {scores[0], scores[1], scores[3], test.any_of({1, 16, 20})});
    Attention attributes{0.7, static_cast<Attention::Zeroed>(seed % 3)};
    std::optional<Value> mask = test.one_in(2) ? random_bias(test, scores) : std::nullopt;
    if (mask) {
      mask = map(Op::less, {*mask, test.scalar(0.5)});
      attributes.fill = test.any_of<double>({-INFINITY, -1e4, -2});
    }
    Value y = attention(queries, keys, values, random_bias(test, scores), attributes, mask);
    if (test.one_in(2)) y = permute(y, {0, 2, 1, 3});
    if (test.one_in(3)) y = y * 2.0;
    const bool narrow = seed % 4 == 0 && offers_bf16();
    ASSERT_TRUE(test.matches({y}, narrow ? 2e-2 : 1e-5, narrow ? Precision::bf16 : Precision::fp32))
        << "seed " << seed;
    ASSERT_TRUE(test.confines_special_values(seed / 3, narrow ? 2e-2 : 1e-4)) << "seed " << seed;
  }
}

// The first result of a row whose keys are all masked by `mask`, with the values 0 to 20.
float masked_result(float mask, bool zero_masked_rows) {
  Case test;
  std::vector<double> values(21);
  std::iota(values.begin(), values.end(), 0);
  const Value queries = test.input({1, 1, 1, 8});
  const Value keys = test.input({1, 1, 21, 8});
  const Value bias = test.input(Tensor::of(DType::f32, {1, 1, 1, 21}, std::vector<double>(21, mask)));
  test.build(
      {attention(queries, keys, test.input(Tensor::of(DType::f32, {1, 1, 21, 1}, values)), bias,
                 {1, zero_masked_rows ? Attention::Zeroed::masked_rows : Attention::Zeroed::nothing})});
  return test.run()[0].data<float>()[0];
}

TEST(CpuAttention, ARowMaskedByTheLowestFloatIsUniform) {
  EXPECT_NEAR(masked_result(-FLT_MAX, false), 10, 1e-5);
  EXPECT_NEAR(masked_result(-FLT_MAX, true), 10, 1e-5);
}

TEST(CpuAttention, ARowMaskedByInfinityIsNanOrZero) {
  EXPECT_TRUE(std::isnan(masked_result(-INFINITY, false)));
  EXPECT_EQ(masked_result(-INFINITY, true), 0);
}

}  // namespace
}  // namespace outpace::cpu
