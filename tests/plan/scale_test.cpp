#include <gtest/gtest.h>

#include <random>

#include "plan/arena.h"
#include "plan/occupancy.h"
#include "support/case_builder.h"
#include "support/h100_plan.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

TEST(Occupancy, GivesTheLowestFreeOffset) {
  struct Taken {
    int first, last;
    int64_t offset, bytes;
  };
  std::mt19937 random(1);
  for (const int steps : {1, 2, 7, 33}) {
    Occupancy occupancy(steps);
    std::vector<Taken> taken;
    for (int count = 0; count < 60; ++count) {
      const auto [first, last] =
          std::minmax({static_cast<int>(random() % steps), static_cast<int>(random() % steps)});
      Taken next{first, last, 0, 1 + static_cast<int64_t>(random() % 5)};
      const auto collides = [&](const Taken& other) {
        return other.first <= next.last && next.first <= other.last &&
               other.offset < next.offset + next.bytes && next.offset < other.offset + other.bytes;
      };
      while (std::ranges::any_of(taken, collides)) ++next.offset;
      ASSERT_EQ(occupancy.take(next.first, next.last, next.bytes), next.offset);
      taken.push_back(next);
    }
  }
}

bool must_follow(const Plan& plan, const Step& later, const Step& earlier) {
  const auto overwrites = [&](BufferId id) {
    return std::ranges::any_of(later.writes, [&](BufferId written) {
      const Buffer &a = plan.buffers[id], &b = plan.buffers[written];
      return id != written && a.space == Space::arena && b.space == Space::arena &&
             a.offset < b.offset + b.byte_size() && b.offset < a.offset + a.byte_size();
    });
  };
  return std::ranges::find_first_of(later.reads, earlier.writes) != later.reads.end() ||
         std::ranges::any_of(earlier.reads, overwrites) || std::ranges::any_of(earlier.writes, overwrites);
}

TEST(Dependencies, AreTheFewestThatOrderEveryConflict) {
  for (int seed = 0; seed < case_count(200); ++seed) {
    Plan plan = plan_for_h100(random_graph(seed));
    assign_arena(plan, seed % 2 == 0);
    std::vector<std::vector<int>> expected(plan.steps.size());
    for (int step = 0; step < expected.size(); ++step) {
      std::vector<bool> implied(step);
      for (int earlier = step - 1; earlier >= 0; --earlier) {
        if (!implied[earlier] && !must_follow(plan, plan.steps[step], plan.steps[earlier])) continue;
        if (!implied[earlier]) expected[step].insert(expected[step].begin(), earlier);
        for (const int before : expected[earlier]) implied[before] = true;
      }
    }
    EXPECT_EQ(step_dependencies(plan), expected) << "seed " << seed;
  }
}

TEST(SharedHeads, HeadsThatShareKeysReadOneCopy) {
  CaseBuilder make;
  const Value shared = broadcast(make.input({2, 1, 40, 64}), {2, 4, 40, 64});
  const Value result = attention(make.input({2, 4, 40, 64}), shared, shared, std::nullopt, {0.125});
  const Plan plan = plan_for_h100(make.finish("", {result}, 0).graph);
  const View& keys = plan.steps.back().operands.at(1);
  EXPECT_EQ(plan.buffers[keys.buffer].elements, 2 * 40 * 64);
}

TEST(LongPlans, AChainOfViewsIsCutIntoStepsOfBoundedSize) {
  CaseBuilder make;
  Value x = make.input({6, 35});
  for (int link = 0; link < 30; ++link)
    x = reshape(permute(x, {1, 0}), link % 2 == 0 ? Shape{10, 21} : Shape{6, 35});
  const Plan plan = plan_for_h100(make.finish("", {x}, 0).graph);
  // Each link doubles the size of an index that goes through it.
  for (const Step& step : plan.steps) {
    for (const Instruction& instruction : step.region.code)
      EXPECT_LT(instruction.offset.division_count(), 5000);
  }
}

}  // namespace
}  // namespace outpace::testing
