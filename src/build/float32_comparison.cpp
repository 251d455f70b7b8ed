#include "build/float32_comparison.h"

#include <cmath>

#include "base/compare.h"
#include "base/error.h"
#include "build/quantization_noise.h"

namespace outpace {
namespace {

// Of integers and booleans, which flip where a computed number lies on a threshold.
constexpr double kMostFlipped = 0.05;

Deviation not_finite(const std::string& name) {
  return {HUGE_VAL, fmt::format("'{}' has NaN or infinity", name)};
}

Deviation deviation_of_output(const std::string& name, const Tensor& actual, const Tensor& expected,
                              const Tolerance& tolerance) {
  if (actual.shape() != expected.shape()) return {HUGE_VAL, fmt::format("'{}' has another shape", name)};
  if (!is_float(actual.dtype())) {
    double flipped = 0;
    for (int64_t i = 0; i < actual.size(); ++i)
      flipped += actual.get(i).integer != expected.get(i).integer ? 1 : 0;
    return {flipped / std::max(1.0, kMostFlipped * static_cast<double>(actual.size())),
            fmt::format("'{}' differs in {} of {} elements", name, flipped, actual.size())};
  }
  const double error = difference(actual, expected).relative_l2;
  if (std::isinf(error)) return not_finite(name);
  const double limit = tolerance.for_output(name, actual.dtype());
  return {error / limit,
          fmt::format("the relative L2 error is {:.2e} in '{}' (limit {:.2g})", error, name, limit)};
}

}  // namespace

Float32Comparison::Float32Comparison(const Engine& engine, std::vector<Sample> samples)
    : source_(engine.source()),
      samples_(std::move(samples)),
      options_(trial_options(engine, samples_)),
      policy_(engine.device_kind() == DeviceKind::cpu ? std::launch::deferred : std::launch::async),
      expected_(run_in_float32(source_)) {}

Deviation Float32Comparison::of_engine(const std::shared_ptr<const Engine>& engine) {
  if (chosen_.empty()) {
    // For shapes that it has not declared, the engine would only build the same, and keep that for nothing.
    const std::vector<NamedTensor> outputs = options_.shapes.empty()
                                                 ? run_with(source_, engine->options().float32.promoted)
                                                 : run_samples(engine, samples_);
    if (noise_.empty() && !deviation_of(outputs).passes())
      noise_ = quantization_noise(source_, options_, samples_);
    Deviation plain = deviation_of(outputs);
    if (plain.passes()) return plain;
    Selections selections = selections_in(source_);
    if (selections.consequences.empty() ||
        chooses_alike(selections.choices, engine->options().float32.promoted))
      return plain;
    chosen_ = std::move(selections.consequences);
    source_ = with_more_outputs(std::move(source_), selections.candidates);
    expected_ = run_in_float32(source_);
    noise_ = quantization_noise(source_, options_, samples_);
  }
  return with(engine->options().float32.promoted);
}

bool Float32Comparison::chooses_alike(const ValueNames& choices, const Promotions& more) const {
  onnx::Source shown = source_;
  shown.graph.outputs.clear();
  shown = with_more_outputs(std::move(shown), choices);
  if (shown.graph.outputs.size() != choices.size()) return false;
  const LaterOutputs expected = run_in_float32(shown);
  const std::vector<NamedTensor> actual = run_with(shown, more);
  return std::ranges::equal(actual, expected.get(), [](const NamedTensor& left, const NamedTensor& right) {
    return left.tensor.shape() == right.tensor.shape() && left.tensor.content() == right.tensor.content();
  });
}

Deviation Float32Comparison::with(const Promotions& more) const {
  return deviation_of(run_with(source_, more));
}

std::vector<NamedTensor> Float32Comparison::run_with(const onnx::Source& source,
                                                     const Promotions& more) const {
  EngineOptions options = options_;
  for (const auto& [name, promotion] : more) options.float32.promoted[name] = promotion;
  return run_trial(source, options, samples_);
}

std::map<std::string, double> Float32Comparison::largest_magnitudes() const {
  const RangeProbe probe = range_probe(source_);
  if (probe.measured.empty()) return {};
  const std::vector<NamedTensor> outputs = run_in_float32(probe.source).get();
  std::map<std::string, double> magnitudes;
  for (size_t i = 0; i < outputs.size(); ++i) {
    double& largest = magnitudes[probe.measured[i % probe.measured.size()]];
    largest = std::max(largest, outputs[i].tensor.real_at(0));
  }
  return magnitudes;
}

Float32Comparison::LaterOutputs Float32Comparison::run_in_float32(const onnx::Source& source) const {
  EngineOptions options = options_;
  options.precision = Precision::fp32;
  return std::async(policy_, run_trial, source, options, samples_);
}

Deviation Float32Comparison::deviation_of(const std::vector<NamedTensor>& outputs) const {
  const Tolerance tolerance = {.precision = precision(), .noise = noise_};
  const std::vector<NamedTensor>& expected = expected_.get();
  Deviation worst;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = outputs[i].name;
    const Tensor& actual = outputs[i].tensor;
    if (chosen_.contains(name)) {
      if (!is_finite(actual) && is_finite(expected[i].tensor)) return not_finite(name);
      continue;
    }
    Deviation deviation = deviation_of_output(name, actual, expected[i].tensor, tolerance);
    if (deviation.excess > worst.excess) worst = std::move(deviation);
  }
  return worst;
}

}  // namespace outpace
