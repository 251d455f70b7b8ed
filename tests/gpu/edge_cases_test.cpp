// Every scalar function and type, and the graphs at the boundaries, on a real GPU.
#include "support/edge_cases.h"

#include <gtest/gtest.h>

#include "cuda/runtime/backend.h"
#include "gpu/every_tactic.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

class EdgeCases : public ::testing::TestWithParam<std::tuple<Precision, bool>> {
 protected:
  void SetUp() override {
    if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  }

  static void check(const std::vector<EdgeCase>& cases) {
    const auto [precision, dynamic] = GetParam();
    for (const EdgeCase& edge_case : cases) {
      const auto compare = [&](const Program& program) {
        EXPECT_EQ(mismatches(edge_case, run_repeatably(program, edge_case.inputs), program.plan().precision),
                  "");
      };
      EXPECT_NO_THROW(for_every_tactic(edge_case.graph, precision, dynamic, {}, compare)) << edge_case.name;
    }
  }
};

TEST_P(EdgeCases, Scalars) { check(scalar_cases()); }
TEST_P(EdgeCases, Boundaries) { check(boundary_cases()); }
TEST_P(EdgeCases, Bytes) {
  const auto [precision, dynamic] = GetParam();
  for (int seed = (precision == Precision::fp16 ? 2 : 0) + (dynamic ? 1 : 0); seed < case_count(48);
       seed += 4)
    check({byte_case(seed, seed % 3 == 0 ? 150 : 1)});
}
TEST_P(EdgeCases, Float8AndPackedWeights) {
  const auto [precision, dynamic] = GetParam();
  for (int seed = (precision == Precision::fp16 ? 2 : 0) + (dynamic ? 1 : 0); seed < case_count(32);
       seed += 4)
    check({float8_case(seed, seed % 3 == 0 ? 40 : 1), packed_case(seed)});
}
TEST_P(EdgeCases, Routines) {
  constexpr int kScales[2][2] = {{1, 3}, {17, 130}};  // the last sorts a million
  const auto [precision, dynamic] = GetParam();
  check(routine_cases(kScales[precision == Precision::fp16 ? 1 : 0][dynamic ? 1 : 0]));
}
// Before Hopper, the largest batches take several rounds.
TEST_P(EdgeCases, Recurrences) {
  using enum Recurrence::Cell;
  check({recurrence_case(tanh, 19, 3), recurrence_case(relu, 33, 1), recurrence_case(lstm, 130, 37, 1),
         recurrence_case(gru_reset_before, 200, 150), recurrence_case(gru_reset_after, 70, 20),
         recurrence_case(lstm, 256, 125, 3)});
}

INSTANTIATE_TEST_SUITE_P(Gpu, EdgeCases,
                         ::testing::Combine(::testing::Values(Precision::fp32, Precision::fp16),
                                            ::testing::Bool()),
                         [](const auto& test) {
                           return fmt::format("{}_{}", name_of(std::get<0>(test.param)),
                                              mode_name(std::get<1>(test.param)));
                         });

}  // namespace
}  // namespace outpace::testing
