#include "build/quantization_noise.h"

#include <algorithm>
#include <cmath>

#include "base/compare.h"
#include "build/probes.h"

namespace outpace {

OutputNoise quantization_noise(const onnx::Source& source, EngineOptions trial,
                               const std::vector<Sample>& samples) {
  if (!quantizes(source)) return {};
  const bool rounds = trial.precision != Precision::fp32;
  trial.precision = Precision::fp32;
  const std::vector<NamedTensor> plain = run_trial(source, trial, samples);
  trial.dither = rounds ? Dither::coarse : Dither::fine;
  const std::vector<NamedTensor> dithered = run_trial(source, trial, samples);
  OutputNoise noise;
  for (size_t i = 0; i < plain.size(); ++i) {
    if (dithered[i].tensor.shape() != plain[i].tensor.shape()) continue;
    const double change = difference(dithered[i].tensor, plain[i].tensor).relative_l2;
    if (std::isfinite(change)) noise[plain[i].name] = std::max(noise[plain[i].name], change);
  }
  return noise;
}

}  // namespace outpace
