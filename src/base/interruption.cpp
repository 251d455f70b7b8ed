#include "base/interruption.h"

#include <ctime>
#include <utility>

namespace outpace {
namespace {

constexpr std::chrono::milliseconds kBetweenQuestions(200);

thread_local InterruptionScope* innermost_scope = nullptr;

// It is right to a few milliseconds, and several times as quick to read as the steady clock.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

InterruptionScope::InterruptionScope(InterruptCallback callback)
    : callback_(callback),
      outer_(std::exchange(innermost_scope, this)),
      next_question_(coarse_time() + kBetweenQuestions) {}

InterruptionScope::~InterruptionScope() { innermost_scope = outer_; }

bool InterruptionScope::is_requested() {
  if (is_requested_ || callback_.function == nullptr || coarse_time() < next_question_) return is_requested_;
  const InterruptionScope of_the_callback({});
  is_requested_ = callback_.function(callback_.user) != 0;
  next_question_ = coarse_time() + kBetweenQuestions;
  return is_requested_;
}

bool is_interruption_requested() { return innermost_scope != nullptr && innermost_scope->is_requested(); }

void check_interruption() {
  if (is_interruption_requested()) throw Interrupted();
}

}  // namespace outpace
