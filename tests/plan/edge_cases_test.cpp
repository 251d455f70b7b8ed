#include "support/edge_cases.h"

#include <gtest/gtest.h>

#include "support/h100_plan.h"
#include "support/host_plan.h"

namespace outpace::testing {
namespace {

template <typename MakePlan>
void expect_cases_match(const std::vector<EdgeCase>& cases, MakePlan make) {
  for (const EdgeCase& edge_case : cases) {
    for (const Precision precision : {Precision::fp32, Precision::fp16}) {
      std::string found;
      EXPECT_NO_THROW(found = mismatches(edge_case,
                                         run_on_host(make(edge_case.graph, precision), edge_case.inputs),
                                         precision))
          << edge_case.name;
      EXPECT_EQ(found, "");
    }
  }
}

TEST(EdgePlans, BoundariesMatchTheReference) { expect_cases_match(boundary_cases(), plan_for_h100); }

TEST(EdgePlans, BoundariesMatchTheReferenceAfterRewriting) {
  expect_cases_match(boundary_cases(), optimized_plan_for_h100);
}

TEST(EdgePlans, RoutinesMatchTheReference) {
  for (const std::vector<EdgeCase>& cases : {routine_cases(), custom_cases()}) {
    expect_cases_match(cases, plan_for_h100);
    expect_cases_match(cases, optimized_plan_for_h100);
  }
}

TEST(EdgePlans, ACustomCallIsOneStepAndIsNeverFoldedOrMerged) {
  const Plan plan = optimized_plan_for_h100(custom_cases()[0].graph, Precision::fp16);
  EXPECT_EQ(std::ranges::count(plan.steps, StepKind::custom, &Step::kind), 3);
}

TEST(EdgePlans, ScalarsMatchTheReferenceAfterRewriting) {
  expect_cases_match(scalar_cases(), optimized_plan_for_h100);
}

}  // namespace
}  // namespace outpace::testing
