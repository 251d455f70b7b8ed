#include "build/quantize/output_error.h"
#include "base/ranges.h"

#include <cmath>
#include <numeric>

namespace outpace {

std::vector<NamedTensor> thinned(std::span<const NamedTensor> outputs, int64_t runs) {
  constexpr int64_t kInAllRuns = 1 << 22, kFewest = 1 << 17, kMost = 1 << 20;
  const int64_t most = std::clamp(kInAllRuns / runs, kFewest, kMost);
  return transformed(outputs, [&](NamedTensor output) {
    const int64_t size = output.tensor.size();
    if (size <= most) return output;
    int64_t step = size / most + 1;
    while (std::gcd(step, size) != 1) ++step;  // so that it meets every position of every axis
    output.tensor = output.tensor.gathered({ceil_div(size, step)}, {step}, 0);
    return output;
  });
}

OutputError output_error(Runs actual, Runs expected, const ValueNames& ignored) {
  OutputError worst;
  for (size_t port = 0; port < expected[0].size(); ++port) {
    const std::string& name = expected[0][port].name;
    if (ignored.contains(name) || !is_float(expected[0][port].tensor.dtype())) continue;
    double count = 0, sum = 0, squares = 0, errors = 0;
    for (size_t run = 0; run < actual.size(); ++run) {
      const Tensor given = actual[run][port].tensor.converted(DType::f32),
                   right = expected[run][port].tensor.converted(DType::f32);
      if (given.shape() != right.shape()) return {HUGE_VAL, name};
      for (int64_t i = 0; i < right.size(); ++i) {
        const double value = right.data<float>()[i], error = given.data<float>()[i] - value;
        if (!std::isfinite(value)) continue;
        ++count;
        sum += value;
        squares += value * value;
        errors += error * error;
      }
    }
    constexpr double kLeastSpread = 1e-6;  // of an output that hardly varies
    const double size =
        errors == 0 ? 0 : std::sqrt(errors / std::max(squares - sum * sum / count, kLeastSpread * squares));
    if (std::isnan(size)) return {HUGE_VAL, name};
    if (size >= worst.size) worst = {size, name};
  }
  return worst;
}

}  // namespace outpace
