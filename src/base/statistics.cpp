#include "base/statistics.h"

#include <algorithm>
#include <numeric>

#include "base/shape.h"

namespace outpace {

Distribution distribution_of(std::vector<double> samples) {
  if (samples.empty()) return {};
  std::sort(samples.begin(), samples.end());
  const int count = static_cast<int>(samples.size());
  const auto percentile = [&](int64_t percent) { return samples[ceil_div(percent * count, 100) - 1]; };
  return {.samples = count,
          .min = samples.front(),
          .median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
          .mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count,
          .p90 = percentile(90),
          .p99 = percentile(99),
          .max = samples.back()};
}

}  // namespace outpace
