#pragma once

#include <atomic>

#include "base/interruption.h"

namespace outpace::cpu {

// Tells the threads of a long kernel to skip the rest of their work. Only the caller's thread, number 0, can
// learn of an interruption, and none may throw. The context does so after the kernel.
class TeamInterruption {
 public:
  bool is_requested(int thread) {
    if (thread == 0 && is_interruption_requested()) is_requested_.store(true, std::memory_order_relaxed);
    return is_requested_.load(std::memory_order_relaxed);
  }

 private:
  alignas(64) std::atomic<bool> is_requested_ = false;
};

}  // namespace outpace::cpu
