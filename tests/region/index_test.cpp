#include "region/index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "region/region.h"

namespace outpace {
namespace {

TEST(Index, UndoesAReshape) {
  const Index flat = Index::variable(0, 3 * 7 * 53);
  EXPECT_EQ(dot(unflatten(flat, {3, 7, 53}), {7 * 53, 53, 1}), flat);
}

TEST(Index, KeepsLanesOutsideDivisions) {
  const Index vector = Index::variable(0, 64), lane = Index::variable(1, 8), channel = vector * 8 + lane;
  EXPECT_EQ(channel / 32, vector / 4);
  EXPECT_EQ(channel % 32, vector % 4 * 8 + lane);
}

TEST(Index, DividesByRange) {
  const Index row = Index::variable(0, 5), column = Index::variable(1, 7);
  EXPECT_EQ((row * 7 + column) / 7, row);
  EXPECT_EQ((row * 7 + column) % 7, column);
  EXPECT_EQ((Index(6) - column) / 7, Index(0));
}

TEST(Guard, DropsLanesFromAlignedBounds) {
  const Index vector = Index::variable(0, 16), lane = Index::variable(1, 8);
  Guard guard;
  require_within(guard, vector * 8 + lane - 32, 64);
  EXPECT_EQ(guard, (Guard{vector - 4, Index(11) - vector}));
}

// An expression beside its values at every point of three loops.
struct Tabulated {
  Index index;
  std::vector<int64_t> values;
};

TEST(Index, SimplifyingKeepsValues) {
  const Shape extents = {4, 6, 7}, strides = row_major_strides(extents);
  const auto at = [&](const Index& index, int64_t point) {
    return index.evaluate([&](const Atom& atom) { return point / strides[atom.id] % extents[atom.id]; });
  };
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<Tabulated> pool;
    for (const Index& variable : loop_variables(extents)) {
      pool.push_back({variable, {}});
      for (int64_t point = 0; point < element_count(extents); ++point)
        pool.back().values.push_back(at(variable, point));
    }
    for (int step = 0; step < 12; ++step) {
      Tabulated next = pool[random() % pool.size()];
      const Tabulated& other = pool[random() % pool.size()];
      const int64_t number = Shape{2, 3, 4, 6, 7, 12}[random() % 6],
                    shift = static_cast<int64_t>(random() % 9) - 4;
      const auto kind = random() % 4;
      const Index results[] = {next.index * number + other.index, other.index - next.index + shift,
                               next.index / number, next.index % number};
      next.index = results[kind];
      Guard guard;
      require_non_negative(guard, next.index);
      for (int64_t point = 0; point < std::ssize(next.values); ++point) {
        int64_t& value = next.values[point];
        const int64_t remainder = (value % number + number) % number;
        value = Shape{value * number + other.values[point], other.values[point] - value + shift,
                      (value - remainder) / number, remainder}[kind];
        ASSERT_EQ(at(next.index, point), value) << to_string(next.index);
        ASSERT_TRUE(next.index.min() <= value && value <= next.index.max()) << to_string(next.index);
        ASSERT_EQ(std::all_of(guard.begin(), guard.end(),
                              [&](const Index& index) { return at(index, point) >= 0; }),
                  value >= 0);
      }
      pool.push_back(next);
    }
  }
}

}  // namespace
}  // namespace outpace
