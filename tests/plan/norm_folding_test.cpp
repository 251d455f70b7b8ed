#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "ir/builder.h"
#include "reference/evaluator.h"
#include "support/h100_plan.h"
#include "support/host_plan.h"
#include "support/random_graphs.h"
#include "support/special_values.h"

namespace outpace::testing {
namespace {

constexpr int64_t kRows = 80, kColumns = 64;

int64_t norm_steps(const Plan& plan) { return std::ranges::count(plan.steps, StepKind::reduce, &Step::kind); }

Tensor tensor_of(const Shape& shape, const std::function<double(int64_t, int64_t)>& element) {
  std::vector<double> values(element_count(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element(i / shape.back(), i % shape.back());
  return Tensor::of(DType::f32, shape, values);
}

double wave(int64_t row, int64_t column) {
  return std::sin(static_cast<double>(row * row + 7 * column * column));
}

// The norm's input is the graph's own, since the first product is with the identity.
Graph norm_between_products(double scale, DType dtype = DType::f32, bool shows_norm = false) {
  Builder builder;
  const auto constant = [&](const Shape& shape, const std::function<double(int64_t, int64_t)>& element) {
    return builder.constant(tensor_of(shape, element).converted(dtype));
  };
  const Value x = matmul(cast(builder.input("x", DType::f32, {kRows, kColumns}), dtype),
                         constant({kColumns, kColumns}, std::equal_to()));
  const Value y = cast(norm(cast(x, DType::f32), {{1}, 1e-12}), dtype) *
                      constant({kColumns}, [&](int64_t, int64_t at) { return scale * wave(1, at); }) +
                  constant({kColumns}, wave);
  builder.output("z", matmul(y, constant({kColumns, 48}, wave)));
  if (shows_norm) builder.output("y", y);
  return builder.finish();
}

void expect_folded_and_right(const Graph& graph, const std::function<double(int64_t, int64_t)>& element) {
  const Plan plan = plan_for_h100(graph);
  EXPECT_EQ(norm_steps(plan), 0) << to_text(plan);
  const std::vector<Tensor> inputs = {tensor_of({kRows, kColumns}, element)};
  EXPECT_LE(worst_error(run_on_host(plan, inputs), evaluate(graph, inputs)), tolerance_at(Precision::fp16));
}

TEST(NormFolding, RandomBlocksLoseTheirNormsAndMatchTheReference) {
  int64_t left = 0;
  const int count = case_count(24);
  for (int seed = 0; seed < count; ++seed) {
    const Graph graph = random_normed(seed);
    const Plan plan = seed % 2 == 0 ? plan_for_h100(graph) : optimized_plan_for_h100(graph);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, to_text(plan)));
    left += norm_steps(plan);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    const double tolerance = tolerance_at(Precision::fp16);
    ASSERT_LE(worst_error(run_on_host(plan, inputs), evaluate(graph, inputs)), tolerance);
    const SpecialValues special(graph, inputs, seed / 2);
    ASSERT_EQ(special.mismatch(run_on_host(plan, special.inputs()), tolerance), "");
  }
  EXPECT_EQ(left, 0);
}

TEST(NormFolding, AnRmsNormFoldsAtBfloat16Too) {
  const Graph graph = random_normed(3);
  const Plan plan = plan_for_h100(graph, Precision::bf16);
  EXPECT_EQ(norm_steps(plan), 1) << to_text(plan);  // the other is also a residual, which stays in float32
  const std::vector<Tensor> inputs = random_inputs(graph, 0);
  EXPECT_LE(worst_error(run_on_host(plan, inputs), evaluate(graph, inputs)), tolerance_at(Precision::bf16));
}

TEST(NormFolding, ARowOfEqualNumbersGivesTheShift) {
  expect_folded_and_right(norm_between_products(1),
                          [](int64_t row, int64_t) { return 0.37 * static_cast<double>(row); });
}

TEST(NormFolding, LargeNumbersAndScalesDoNotOverflow) {
  expect_folded_and_right(norm_between_products(40),
                          [](int64_t row, int64_t column) { return 60000 * wave(row, column); });
}

TEST(NormFolding, AMeanMayBeManyDeviations) {
  expect_folded_and_right(norm_between_products(1),
                          [](int64_t row, int64_t column) { return 10 + wave(row, column); });
}

TEST(NormFolding, AModelOfHalvesFoldsThroughItsCasts) {
  expect_folded_and_right(norm_between_products(2, DType::f16), wave);
}

TEST(NormFolding, ARowMustBeSeveralWholeRuns) {
  for (const int64_t columns : {32, 64, 72}) {
    Builder builder;
    const Value weights = builder.constant(tensor_of({columns, columns}, wave));
    const Value x = matmul(builder.input("x", DType::f32, {200, columns}), weights);
    builder.output("z", matmul(norm(x, {{1}, 1e-5}), weights));
    EXPECT_EQ(norm_steps(plan_for_h100(builder.finish())), columns == 64 ? 0 : 1) << columns;
  }
}

TEST(NormFolding, ANormStaysIfAnythingButAProductReadsIt) {
  Builder builder;
  const Value weights = builder.constant(tensor_of({kColumns, kColumns}, wave));
  const Value y = norm(matmul(builder.input("x", DType::f32, {kRows, kColumns}), weights), {{1}, 1e-5});
  builder.output("z", matmul(pad(y, {1, 0}, {2, 0}, builder.scalar(DType::f32, 0)), weights));
  EXPECT_EQ(norm_steps(plan_for_h100(builder.finish())), 1);
}

TEST(NormFolding, ANormStaysIfItsInputKeepsAllDigitsOrItsResultIsAnOutput) {
  EXPECT_EQ(norm_steps(plan_for_h100(norm_between_products(1), Precision::tf32)), 1);
  EXPECT_EQ(norm_steps(plan_for_h100(norm_between_products(1), Precision::bf16)), 1);
  EXPECT_EQ(norm_steps(plan_for_h100(norm_between_products(1, DType::f32, /*shows_norm=*/true))), 1);
}

}  // namespace
}  // namespace outpace::testing
