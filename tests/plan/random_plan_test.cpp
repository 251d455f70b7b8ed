#include <gtest/gtest.h>

#include "base/error.h"
#include "plan/epilogue.h"
#include "plan/mask_survey.h"
#include "reference/evaluator.h"
#include "region/loops.h"
#include "support/h100_plan.h"
#include "support/host_plan.h"
#include "support/random_graphs.h"
#include "support/special_values.h"

namespace outpace::testing {
namespace {

template <typename MakeGraph, typename MakePlan>
void expect_plans_match_reference(int count, MakeGraph make_graph, MakePlan make) {
  for (int seed = 0; seed < case_count(count); ++seed) {
    const Graph graph = make_graph(seed);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    try {
      const Plan plan = make(graph);
      ASSERT_LE(worst_error(run_on_host(plan, inputs), evaluate(graph, inputs)), tolerance_at(plan.precision))
          << "seed " << seed << "\n"
          << to_text(graph) << to_text(plan);
    } catch (const Error& error) {
      FAIL() << "seed " << seed << ": " << error.what() << "\n" << to_text(graph);
    }
  }
}

TEST(RandomPlans, MatchTheReferenceInFloat32) {
  expect_plans_match_reference(400, random_graph,
                               [](const Graph& graph) { return plan_for_h100(graph, Precision::fp32); });
}

TEST(RandomPlans, MatchTheReferenceInFloat16) {
  expect_plans_match_reference(400, random_graph, [](const Graph& graph) { return plan_for_h100(graph); });
}

TEST(RandomPlans, MatchTheReferenceWithSomeNodesInFloat32) {
  expect_plans_match_reference(200, random_graph,
                               [](const Graph& graph) { return plan_for_h100(keeping_float32(graph, 3)); });
}

TEST(RandomPlans, AreExactWithAllNodesInFloat32) {
  expect_plans_match_reference(200, random_graph, [](const Graph& graph) {
    Plan plan = plan_for_h100(optimize(keeping_float32(graph, 1), {.tensor_cores = true}), Precision::bf16);
    plan.precision = Precision::fp32;  // for its tolerance
    return plan;
  });
}

TEST(RandomPlans, MatchTheReferenceAfterRewriting) {
  expect_plans_match_reference(400, random_graph, [](const Graph& graph) {
    return plan_for_h100(optimize(graph, {.tensor_cores = true}), Precision::fp32);
  });
}

TEST(RandomPlans, SpecialValuesLandWhereTheyShould) {
  for (int seed = 0; seed < case_count(400); ++seed) {
    const Graph graph = seed % 21 == 0 ? random_attention(seed) : random_graph(seed);
    const SpecialValues special(graph, random_inputs(graph, seed), seed);
    const Plan plan = plan_for_h100(optimize(graph, {.tensor_cores = true}), Precision::fp32);
    ASSERT_EQ(special.mismatch(run_on_host(plan, special.inputs()), tolerance_at(plan.precision)), "")
        << "seed " << seed << "\n"
        << to_text(graph) << to_text(plan);
  }
}

TEST(RandomPlans, MatchTheReferenceWithFusionOff) {
  expect_plans_match_reference(200, random_graph, [](const Graph& graph) {
    return make_plan(graph, {.fuse_epilogues = false, .write_in_place = false});
  });
}

TEST(RandomPlans, MatchTheReferenceWithTransposesAndShortReductionsApart) {
  expect_plans_match_reference(300, random_graph, [](const Graph& graph) {
    return make_plan(graph, {.alignment = 16, .fuse_short_reductions = false, .fuse_transposes = false});
  });
}

TEST(RandomPlans, GroupNormsMatchTheReference) {
  expect_plans_match_reference(
      16, [](int seed) { return random_group_norm(seed); },
      [](const Graph& graph) { return plan_for_h100(graph, Precision::fp32); });
}

TEST(RandomPlans, AGateOrARotationIsPartOfItsProduct) {
  expect_plans_match_reference(
      24, [](int seed) { return random_paired(seed); },
      [](const Graph& graph) {
        Plan plan = plan_for_h100(graph, Precision::fp32);
        EXPECT_TRUE(plan.steps.back().is_anchor()) << to_text(plan);
        EXPECT_EQ(plan.steps.back().writes.size(), graph.outputs.size());
        return plan;
      });
}

TEST(RandomPlans, ABiasOfSmallTermsIsNotWrittenOut) {
  int computed = 0;
  expect_plans_match_reference(6, random_attention_with_positions, [&](const Graph& graph) {
    Plan plan = plan_for_h100(graph);
    computed += std::ranges::any_of(plan.steps, &Step::has_prologue) ? 1 : 0;
    return plan;
  });
  EXPECT_GE(computed, 4);
}

TEST(RandomPlans, ASurveyTellsHiddenTilesFromPlainOnes) {
  constexpr int64_t kLength = 600, kTiles = 10;
  Builder builder;
  const Value x = builder.input("x", DType::f32, {1, 2, kLength, 8}),
              bias = builder.input("bias", DType::f32, {1, 1, kLength, kLength});
  const Value surveyed = with_survey(attention(x, x, x, broadcast(bias, {1, 2, kLength, kLength}), {1}));
  builder.output("survey", surveyed.input(4));
  const Graph graph = builder.finish();
  std::vector<Tensor> inputs = random_inputs(graph, 0);
  for (int64_t i = 0; i < kLength * kLength; ++i)
    inputs[1].data<float>()[i] = i % kLength <= i / kLength ? 0 : -1e9F;
  const Tensor survey = evaluate(graph, inputs)[0];
  for (int64_t row = 0; row < kTiles; ++row) {
    for (int64_t column = 0; column < kTiles; ++column)
      EXPECT_EQ(survey.real_at(row * kTiles + column), column < row ? kPlainTile : (column == row ? 0 : 1e9));
  }
}

TEST(RandomPlans, AnchorsEqualTheirPlainReductions) {
  const auto make_graph = [](int seed) {
    return seed % 10 == 0 ? random_paired(seed / 10) : random_graph(seed);
  };
  expect_plans_match_reference(200, make_graph, [](const Graph& graph) {
    Plan plan = plan_for_h100(graph, Precision::fp32);
    for (Step& step : plan.steps) {
      if (!step.is_anchor()) continue;
      step.region = with_simplified_loops(as_region(step));
      step.kind = StepKind::reduce;
      step.prologue = {};
    }
    return plan;
  });
}

}  // namespace
}  // namespace outpace::testing
