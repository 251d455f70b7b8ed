#pragma once

#include <vector>

namespace outpace {

struct Distribution {
  int samples = 0;
  double min = 0, median = 0, mean = 0, p90 = 0, p99 = 0, max = 0;
};

// A percentile is the least sample that at least that share of the samples does not exceed.
Distribution distribution_of(std::vector<double> samples);

}  // namespace outpace
