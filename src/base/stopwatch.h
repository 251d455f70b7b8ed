#pragma once

#include <chrono>

namespace outpace {

// Host time since construction.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  double milliseconds() const { return 1000 * seconds(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

template <typename Work>
double milliseconds_of(const Work& work) {
  const Stopwatch stopwatch;
  work();
  return stopwatch.milliseconds();
}

}  // namespace outpace
