#include "base/caches.h"

#include <gtest/gtest.h>

#include "base/fingerprint.h"

namespace outpace {
namespace {

TEST(LruCache, DropsWhatWasUsedLeastRecently) {
  LruCache<int, int> cache(2);
  cache.insert(1, 10);
  cache.insert(2, 20);
  EXPECT_EQ(*cache.find(1), 10);
  cache.insert(3, 30);
  EXPECT_EQ(cache.find(2), nullptr);
  EXPECT_EQ(*cache.find(1), 10);
}

TEST(LruCache, KeepsOnlyAFewLargeValues) {
  LruCache<int, int> cache(100, int64_t{1} << 30);
  for (int item = 0; item < 5; ++item) cache.insert(item, item, int64_t{1} << 30);
  EXPECT_EQ(cache.find(0), nullptr);
  EXPECT_EQ(*cache.find(1), 1);
}

TEST(WeakCache, FindsAValueOnlyWhileItIsHeld) {
  WeakCache<int, int> cache;
  std::shared_ptr<int> held = cache.find_or_make(1, 10);
  EXPECT_EQ(cache.find_or_make(1, 20), held);
  held.reset();
  EXPECT_EQ(cache.find(1), nullptr);
  for (int key = 0; key < 1000; ++key) cache.find_or_make(key, key);
  EXPECT_LT(cache.size(), 10);
}

TEST(Fingerprint, TellsApartEveryFieldAndEveryBoundary) {
  struct Sample {
    std::vector<int> first, second;
    std::optional<double> third;
  };
  const std::vector<Sample> samples = {{{1}, {}, {}}, {{}, {1}, {}}, {{1}, {}, 0.0}, {{1}, {}, -0.0}};
  for (const Sample& left : samples) {
    for (const Sample& right : samples)
      EXPECT_EQ(fingerprint_of(left) == fingerprint_of(right), &left == &right);
  }
  EXPECT_NE(fingerprint_of("ab", "c"), fingerprint_of("a", "bc"));
}

}  // namespace
}  // namespace outpace
