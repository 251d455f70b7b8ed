#include "plan/arena.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "support/case_builder.h"
#include "support/h100_plan.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

using Dependencies = std::vector<std::vector<int>>;

Value layer(CaseBuilder& make, Value x) { return same_conv(x, make.constant({16, x.extent(1), 3, 3})); }

TEST(Arena, StaysNearThePeakOfLiveBytes) {
  for (int seed = 0; seed < case_count(400); ++seed) {
    Plan plan = plan_for_h100(random_graph(seed));
    for (const bool overlap : {false, true}) {
      const ArenaSize size = assign_arena(plan, overlap);
      EXPECT_GE(size.bytes, size.peak_live_bytes) << "seed " << seed;
      EXPECT_LE(size.bytes, size.peak_live_bytes * 5 / 4) << "seed " << seed << ", overlap " << overlap;
      for (const Buffer& buffer : plan.buffers) EXPECT_EQ(buffer.offset % 256, 0) << "seed " << seed;
    }
  }
}

TEST(Arena, AChainAlternatesBetweenTwoBuffers) {
  CaseBuilder make;
  Value x = make.input({1, 16, 32, 32});
  for (int i = 0; i < 10; ++i) x = layer(make, x);
  Plan plan = plan_for_h100(make.finish("", {x}, 0).graph);
  EXPECT_EQ(assign_arena(plan, true).bytes, 2 * element_count({16, 32, 32}) * size_of(DType::f16));
}

TEST(Arena, IndependentBranchesDoNotWaitForEachOther) {
  CaseBuilder make;
  const Value x = make.input({1, 16, 32, 32});
  const Value joined = concat({layer(make, x), layer(make, x), layer(make, x)}, 1);
  Plan plan = plan_for_h100(make.finish("", {layer(make, joined)}, 0).graph);
  assign_arena(plan, true);
  EXPECT_EQ(step_dependencies(plan), (Dependencies{{}, {0}, {0}, {0}, {1, 2, 3}}));
}

TEST(Arena, ReusedMemoryOrdersStepsThatShareNoData) {
  CaseBuilder make;
  const Value first = layer(make, make.input({1, 16, 32, 32})),
              second = layer(make, make.input({1, 16, 32, 32}));
  Plan plan = plan_for_h100(make.finish("", {first, second}, 0).graph);
  assign_arena(plan, true);
  ASSERT_EQ(step_dependencies(plan), (Dependencies{{}, {}, {0}, {1}}));
  for (Buffer& buffer : plan.buffers) buffer.offset = 0;
  EXPECT_EQ(step_dependencies(plan)[1], std::vector{0});
}

}  // namespace
}  // namespace outpace::testing
