#include "base/parallel.h"

#include <thread>

#include "base/helpers.h"

namespace outpace::basic_testing {
namespace {

TEST(Parallel, RangesCoverEachItemOnce) {
  std::vector<int> visits(1003);
  parallel_ranges(1003, 10, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  EXPECT_EQ(visits, std::vector<int>(1003, 1));
}

TEST(Parallel, WorkThatTurnsOutSlowCoversEachItemOnce) {
  for (const int slow_item : {0, 17, 39, 40}) {
    std::vector<int> visits(40);
    parallel_if_slow(40, [&](int64_t index) {
      if (index == slow_item) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      ++visits[index];
    });
    EXPECT_EQ(visits, std::vector<int>(40, 1));
  }
}

TEST(Parallel, NestedWorkStaysOnItsThread) {
  parallel_for(4, [](int64_t) {
    const auto outer = std::this_thread::get_id();
    parallel_for(50, [&](int64_t) { EXPECT_EQ(std::this_thread::get_id(), outer); });
  });
}

TEST(Parallel, RethrowsAFailure) {
  const auto work = [](int64_t index) { ensure(index != 7, "seven is avoided"); };
  EXPECT_TRUE(fails_with(ErrorKind::internal, "seven", [&] { parallel_for(100, work); }));
}

}  // namespace
}  // namespace outpace::basic_testing
