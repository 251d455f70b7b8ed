#pragma once

#include <atomic>

#include "base/error.h"

namespace outpace {

// Turns concurrent use of a context into an error rather than corruption.
class ExclusiveUse {
 public:
  explicit ExclusiveUse(std::atomic<bool>& running) : running_(running) {
    if (running_.exchange(true)) {
      fail(ErrorKind::bad_input, "two threads are using one execution context. Give each thread its own.");
    }
  }
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;
  ~ExclusiveUse() { running_ = false; }

 private:
  std::atomic<bool>& running_;
};

}  // namespace outpace
