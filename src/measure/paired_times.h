#pragma once

#include <functional>
#include <vector>

namespace outpace {

struct PairedTimes {
  double a_ms = 0, b_ms = 0;            // medians over the rounds
  double ratio = 1, low = 1, high = 1;  // of B's time to A's, with its 95% confidence interval
  int rounds = 0, runs_per_round = 0;

  // Whether the interval reaches into what two builds of one model differ by.
  bool is_noise() const;
};

// From each round's time of both. The interval is that of the median ratio, from order statistics, so it
// assumes no distribution and shrugs off outliers. It needs six rounds.
PairedTimes compare_rounds(const std::vector<double>& a_ms, const std::vector<double>& b_ms);

// Takes turns in the order A B, B A, so that a drifting clock favours neither.
using TimeRuns = std::function<std::vector<double>(int runs)>;  // gives the milliseconds of each
PairedTimes time_in_alternation(const TimeRuns& a, const TimeRuns& b, double seconds);

}  // namespace outpace
