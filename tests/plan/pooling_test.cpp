#include <gtest/gtest.h>

#include "ir/builder.h"
#include "reference/evaluator.h"
#include "support/case_builder.h"
#include "support/h100_plan.h"
#include "support/host_plan.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

int64_t poolings(const Plan& plan) { return std::ranges::count_if(plan.steps, &Step::has_pooling); }

TEST(Pooling, RandomSumsJoinTheirConvolutionsAndMatchTheReference) {
  for (int seed = 0; seed < case_count(18); ++seed) {
    const Graph graph = random_pooled(seed);
    const Plan plan = plan_for_h100(graph);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, to_text(plan)));
    ASSERT_EQ(poolings(plan), 1);
    ASSERT_EQ(std::ranges::count(plan.steps, StepKind::reduce, &Step::kind), 0);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    ASSERT_LE(worst_error(run_on_host(plan, inputs), evaluate(graph, inputs)), tolerance_at(Precision::fp16));
  }
}

TEST(Pooling, OtherReductionsStaySteps) {
  using Reduce = Value (*)(CaseBuilder&, Value);
  const std::initializer_list<Reduce> reductions = {
      [](CaseBuilder&, Value y) {
        return reduce(Op::max, y, {2, 3});
      },
      [](CaseBuilder&, Value y) {
        return mean(y, {0, 2, 3});
      },
      [](CaseBuilder&, Value y) {
        return mean(slice_axis(y, 2, 1, 11), {2, 3});
      },
      [](CaseBuilder&, Value y) {
        return mean(slice_axis(y, 1, 0, 16) * slice_axis(y, 1, 16, 16), {2, 3});
      },
      [](CaseBuilder&, Value y) {
        return mean(slice_axis(y, 1, 0, 16) * slice_axis(y, 1, 16, 16) + 1.0, {2, 3});
      },
      [](CaseBuilder& make, Value y) {
        return mean(y, {2, 3}) * make.input({2, 32, 1, 1});
      },
  };
  for (const Reduce reduction : reductions) {
    CaseBuilder make;
    const Value y = same_conv(make.input({2, 8, 12, 12}), make.constant({32, 8, 1, 1}));
    const EdgeCase each =
        make.finish("", {reduction(make, y), same_conv(y, make.constant({8, 32, 1, 1}))}, 0);
    const Plan plan = plan_for_h100(each.graph);
    EXPECT_EQ(poolings(plan), 0) << to_text(plan);
  }
}

}  // namespace
}  // namespace outpace::testing
