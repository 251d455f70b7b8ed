#include "build/trials.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "engine/execution_context.h"

namespace outpace {

EngineOptions trial_options(const Engine& engine, const std::vector<Sample>& samples) {
  EngineOptions options = engine.options();
  options.tune = false;
  options.ranges.clear();
  if (engine.device_kind() == DeviceKind::cpu) options.device = {DeviceKind::cpu};
  const Signature& signature = engine.signature();
  std::erase_if(options.shapes, [&](const InputShapes& shapes) {
    return std::ranges::none_of(
        samples, [&](const Sample& sample) { return signature.shapes_of(signature.bind(sample)) == shapes; });
  });
  return options;
}

std::vector<NamedTensor> run_samples(const std::shared_ptr<const Engine>& engine,
                                     const std::vector<Sample>& samples) {
  ExecutionContext context(engine, OnFault::ignore, Draws::fixed);
  std::vector<NamedTensor> outputs;
  for (const Sample& sample : samples) std::ranges::move(context.run(sample), std::back_inserter(outputs));
  return outputs;
}

std::vector<NamedTensor> run_trial(const onnx::Source& source, const EngineOptions& options,
                                   const std::vector<Sample>& samples) {
  return run_samples(std::make_shared<const Engine>(ModelFile{source}, options), samples);
}

std::vector<int> fewest_that_suffice(int count, int most_trials,
                                     const std::function<bool(const std::vector<int>&)>& suffice) {
  std::vector<int> kept(count);
  std::iota(kept.begin(), kept.end(), 0);
  const auto drop = [&](int begin, int end) {
    std::vector<int> fewer = kept;
    std::erase_if(fewer, [&](int position) { return position >= begin && position < end; });
    if (most_trials-- <= 0 || !suffice(fewer)) return false;
    kept = std::move(fewer);
    return true;
  };
  // Runs that cannot be dropped whole, so that if one half can, the other needs no trial.
  std::deque<std::pair<int, int>> needed = {{0, count}};
  for (; !needed.empty(); needed.pop_front()) {
    const auto [begin, end] = needed.front();
    if (end - begin < 2) continue;
    const int middle = (begin + end) / 2;
    if (drop(begin, middle)) {
      needed.emplace_back(middle, end);
      continue;
    }
    needed.emplace_back(begin, middle);
    if (!drop(middle, end)) needed.emplace_back(middle, end);
  }
  return kept;
}

}  // namespace outpace
