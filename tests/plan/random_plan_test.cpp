#include <gtest/gtest.h>

#include "base/error.h"
#include "plan/epilogue.h"
#include "reference/evaluator.h"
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

TEST(RandomPlans, AnchorsEqualTheirPlainReductions) {
  expect_plans_match_reference(200, random_graph, [](const Graph& graph) {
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
