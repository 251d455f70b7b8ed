// What must stay right when tensors are stored in 16 bits.
#include <gtest/gtest.h>

#include "ir/builder.h"
#include "reference/evaluator.h"
#include "support/h100_plan.h"
#include "support/host_plan.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

// One in each row where every row has an element that equals the row's maximum.
Value has_its_maximum(Value x) {
  return reduce(Op::max, cast(map(Op::equal, {x, reduce(Op::max, x, {1})}), DType::f32), {1});
}

void expect_all_ones(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) ASSERT_EQ(tensor.real_at(i), 1) << "at " << i;
}

TEST(HalfStorage, AMaximumEqualsOneOfItsElements) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    Builder builder;
    const Value x = cast(builder.input("x", DType::f32, {5000, 20}), dtype) * 1.37;
    builder.output("found", has_its_maximum(x));
    builder.output("product", matmul(x, builder.constant(Tensor::zeros(dtype, {20, 2}))));
    const Graph graph = builder.finish();
    expect_all_ones(run_on_host(plan_for_h100(graph), random_inputs(graph, 0))[0]);
  }
}

TEST(HalfStorage, ARowMaskedByAnInputIsUniformInDecomposedAttention) {
  Builder builder;
  const Value x = builder.input("x", DType::f32, {1, 1, 80, 256});
  const Value mask = builder.input("mask", DType::f32, {1, 1, 80, 80});
  builder.output("y", attention(x, x, x, mask, {0.01}));
  const Graph graph = builder.finish();
  const std::vector<Tensor> inputs = {random_inputs(graph, 0)[0],
                                      Tensor::of(DType::f32, mask.shape(), std::vector<double>(6400, -1e30))};
  EXPECT_LE(worst_error(run_on_host(plan_for_h100(graph), inputs), evaluate(graph, inputs)), 1e-2);
}

TEST(HalfStorage, ANormOverFewLongRowsIsSplitAndKeepsItsSquares) {
  Builder builder;
  builder.output("y", norm(builder.input("x", DType::f32, {2, 40000}) * 1000.0, {{1}, 1e-5}));
  const Graph graph = builder.finish();
  const Plan plan = plan_for_h100(graph);
  EXPECT_EQ(plan.steps.back().kind, StepKind::map);
  const std::vector<Tensor> inputs = random_inputs(graph, 0);
  EXPECT_LE(worst_error(run_on_host(plan, inputs), evaluate(graph, inputs)), 1e-3);
}

TEST(HalfStorage, ResidualsBetweenNormsAreNotRoundedToBfloat16) {
  Builder builder;
  Value x = builder.input("x", DType::f32, {80, 64});
  const Value weights = builder.constant(Tensor::zeros(DType::f32, {64, 64}));
  for (int layer = 0; layer < 3; ++layer) x = norm(x + matmul(x, weights), {{1}, 1e-5}) * 1.5;
  builder.output("y", x);
  const Graph graph = builder.finish();
  const std::vector<Tensor> inputs = random_inputs(graph, 0);
  EXPECT_LE(worst_error(run_on_host(plan_for_h100(graph, Precision::bf16), inputs), evaluate(graph, inputs)),
            1e-5);
}

TEST(HalfStorage, AnEpsilonSurvivesInAStoredDivisor) {
  for (const Op op : {Op::add, Op::max}) {
    Builder builder;
    const Value x = builder.input("x", DType::f32, {20, 5000});
    const Value divisor =
        map(op, {reduce(Op::max, map(Op::abs, {x}), {0}), builder.scalar(DType::f32, 1e-9)});
    builder.output("y", softmax(x / divisor, 1) * 5000.0);
    const Tensor y = run_on_host(plan_for_h100(builder.finish()), {Tensor::zeros(DType::f32, {20, 5000})})[0];
    EXPECT_NEAR(y.real_at(0), 1, 1e-3);
  }
}

TEST(HalfStorage, RotaryAnglesKeepTheirPositions) {
  Builder builder;
  const Value positions = builder.input("positions", DType::f32, {300, 1}) * 5000.0;
  const Value frequencies = builder.constant(Tensor::of(DType::f32, {1, 16}, std::vector<double>(16, 0.7)));
  builder.output("y", map(Op::sin, {matmul(positions, frequencies)}));
  const Graph graph = builder.finish();
  const std::vector<Tensor> inputs = random_inputs(graph, 0);
  EXPECT_LE(worst_error(run_on_host(optimized_plan_for_h100(graph, Precision::bf16), inputs),
                        evaluate(graph, inputs)),
            1e-3);
}

}  // namespace
}  // namespace outpace::testing
