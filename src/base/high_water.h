#pragma once

#include <algorithm>
#include <cstdint>

namespace outpace {

// Says when memory that grew for one large request should be given back: once many requests in a row have
// needed a small part of it.
class HighWater {
 public:
  bool is_excessive(int64_t held, int64_t needed) {
    constexpr int64_t kAlwaysKept = 16 << 20, kSmallShare = 4;
    constexpr int kPatience = 64;
    small_requests_ = held > kAlwaysKept && needed < held / kSmallShare ? small_requests_ + 1 : 0;
    return small_requests_ > kPatience;
  }

 private:
  int small_requests_ = 0;
};

}  // namespace outpace
