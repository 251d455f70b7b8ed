#pragma once

#include <chrono>

// Lets a caller stop long work, as on Ctrl-C. The work checks wherever it is safe to throw.
namespace outpace {

// Not an Error, so that no stage takes it for a failure of its own and tries something else.
struct Interrupted {};

// Anything but 0 from the function asks for a stop.
struct InterruptCallback {
  int (*function)(void* user) = nullptr;
  void* user = nullptr;
};

// While it lives, this thread's checks ask the callback, at most five times a second and never for short
// work. It hides any scope around it, so one without a function makes the work inside it uninterruptible.
class InterruptionScope {
 public:
  explicit InterruptionScope(InterruptCallback callback);
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
  ~InterruptionScope();

  bool is_requested();

 private:
  InterruptCallback callback_;
  InterruptionScope* outer_;
  std::chrono::nanoseconds next_question_;
  bool is_requested_ = false;
};

// Each takes a few nanoseconds. Once a stop is requested, it stays so until the scope ends.
bool is_interruption_requested();
void check_interruption();  // throws Interrupted

}  // namespace outpace
