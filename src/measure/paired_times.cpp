#include "measure/paired_times.h"

#include <algorithm>

#include "base/statistics.h"
#include "base/stopwatch.h"

namespace outpace {
namespace {

// How many of `count` sorted samples to drop at each end so that the rest hold the median 95 times in 100.
int outliers_to_drop(int count) {
  double term = 1;
  for (int i = 0; i < count; ++i) term /= 2;
  double tail = term;
  for (int dropped = 0;; ++dropped) {
    term *= static_cast<double>(count - dropped) / (dropped + 1);
    tail += term;
    if (tail > 0.025) return dropped;
  }
}

}  // namespace

bool PairedTimes::is_noise() const {
  constexpr double kBuildNoise = 0.01;  // from where weights and tensors happen to lie in memory
  return low < 1 + kBuildNoise && high > 1 - kBuildNoise;
}

PairedTimes compare_rounds(const std::vector<double>& a_ms, const std::vector<double>& b_ms) {
  constexpr double kClockTickMs = 1e-6;
  std::vector<double> ratios;
  for (size_t round = 0; round < a_ms.size(); ++round)
    ratios.push_back(std::max(b_ms[round], kClockTickMs) / std::max(a_ms[round], kClockTickMs));
  std::ranges::sort(ratios);
  const int rounds = static_cast<int>(ratios.size()), dropped = outliers_to_drop(rounds);
  return {.a_ms = distribution_of(a_ms).median,
          .b_ms = distribution_of(b_ms).median,
          .ratio = distribution_of(ratios).median,
          .low = ratios[dropped],
          .high = ratios[rounds - 1 - dropped],
          .rounds = rounds};
}

PairedTimes time_in_alternation(const TimeRuns& a, const TimeRuns& b, double seconds) {
  constexpr size_t kFewestRounds = 6, kPlannedRounds = 40, kMostRounds = 200;
  constexpr double kMostRuns = 256;
  const double pair_ms = std::max(a(1)[0] + b(1)[0], 1e-6);
  const auto runs = static_cast<int>(std::clamp(seconds * 1e3 / kPlannedRounds / pair_ms, 1.0, kMostRuns));
  std::vector<double> a_ms, b_ms;
  const auto take_turn = [&](bool of_a) {
    (of_a ? a_ms : b_ms).push_back(distribution_of((of_a ? a : b)(runs)).median);
  };
  const Stopwatch stopwatch;
  while (a_ms.size() < kFewestRounds || (stopwatch.seconds() < seconds && a_ms.size() < kMostRounds)) {
    for (const bool of_a : {true, false, false, true}) take_turn(of_a);
  }
  PairedTimes times = compare_rounds(a_ms, b_ms);
  times.runs_per_round = runs;
  return times;
}

}  // namespace outpace
