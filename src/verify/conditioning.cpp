#include "verify/conditioning.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/compare.h"
#include "build/probes.h"
#include "build/trials.h"

namespace outpace {
namespace {

// By chance, one rounding error can have this many times the effect of another.
constexpr double kChance = 10;

// Whole numbers stay, since they may be sizes, positions or masks.
Tensor with_last_bits_changed(const Tensor& tensor, std::mt19937& random) {
  constexpr float kChange = 0x1p-22F;
  if (tensor.dtype() != DType::f32) return tensor;
  Tensor changed(DType::f32, tensor.shape());
  std::transform(
      tensor.data<float>(), tensor.data<float>() + tensor.size(), changed.data<float>(),
      [&](float x) { return x == std::floor(x) ? x : x * (random() % 2 == 0 ? 1 + kChange : 1 - kChange); });
  return changed;
}

Sample with_last_bits_changed(Sample tensors, std::mt19937& random) {
  for (NamedTensor& each : tensors) each.tensor = with_last_bits_changed(each.tensor, random);
  return tensors;
}

Sample followed_by(Sample first, const Sample& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

Sample named_as_outputs(const onnx::Source& source, const std::vector<Tensor>& tensors) {
  Sample named;
  for (size_t i = 0; i < tensors.size(); ++i) named.push_back({source.graph.outputs[i].name, tensors[i]});
  return named;
}

double largest_error(const Sample& actual, const Sample& expected, const std::vector<std::string>& names) {
  double largest = 0;
  for (const NamedTensor& each : actual) {
    const auto other = std::ranges::find(expected, each.name, &NamedTensor::name);
    if (std::ranges::count(names, each.name) > 0)
      largest = std::max(largest, difference(each.tensor, other->tensor).relative_l2);
  }
  return largest;
}

}  // namespace

EngineOptions with_shapes_of(const onnx::Source& source, const Sample& inputs, EngineOptions options) {
  const Signature signature(source);
  if (!options.shapes.empty()) options.shapes = {signature.shapes_of(signature.bind(inputs))};
  return options;
}

std::optional<Magnification> find_magnification(Oracle oracle, const Engine& engine,
                                                const EngineOptions& options, const Sample& inputs,
                                                size_t position, const Tolerance& tolerance) {
  const onnx::Source& whole = engine.source();
  const onnx::Source before = truncated(whole, position), through = truncated(whole, position + 1);
  if (before.graph.outputs.empty()) return std::nullopt;
  const onnx::SourceNode& node = *computing_nodes(whole)[position];
  const auto truth = [&](const onnx::Source& source, const Sample& given) {
    return named_as_outputs(source, ask(oracle, source, given, engine).outputs);
  };
  const Sample exact = truth(before, inputs), own = run_trial(before, options, {inputs});
  const onnx::Source step = fed_with(through, exact);
  const Sample exact_inputs = followed_by(inputs, exact);
  const std::vector<Tensor> expected = ask(oracle, step, exact_inputs, engine).outputs;
  if (!all_passed(check_outputs(run_trial(step, with_shapes_of(step, exact_inputs, options), {exact_inputs}),
                                expected, tolerance)))
    return std::nullopt;

  // Inside a fused step, the inputs may be rounded otherwise than they are at the cut.
  std::mt19937 random;
  const Sample results = named_as_outputs(step, expected);
  const double observed = largest_error(run_trial(through, options, {inputs}), results, node.outputs);
  const double inherited = largest_error(
      truth(step, followed_by(inputs, with_last_bits_changed(own, random))), results, node.outputs);
  if (observed == 0 || kChance * inherited < observed) return std::nullopt;
  return Magnification{largest_error(own, exact, onnx::names_read_by(node)), observed, fed_with(whole, exact),
                       exact_inputs};
}

OutputNoise reach_of_rounding(Oracle oracle, const Engine& engine, const Sample& inputs,
                              const std::vector<Tensor>& outputs) {
  constexpr int64_t kLargestSetting = 8;  // such as the scales of a Resize
  // An error that is this large has stopped growing, so chance no longer multiplies it.
  constexpr double kSaturated = 0.25;
  std::mt19937 random;
  onnx::Source changed = engine.source();
  for (onnx::StoredTensor& weight : changed.graph.initializers) {
    if (element_count(weight.shape) > kLargestSetting)
      weight.data = with_last_bits_changed(weight.data, random);
  }
  const std::vector<Tensor> moved =
      ask(oracle, changed, with_last_bits_changed(inputs, random), engine).outputs;
  OutputNoise reach;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double change = difference(moved[i], outputs[i]).relative_l2;
    reach[changed.graph.outputs[i].name] =
        std::isfinite(change) ? std::min(kChance * change, std::max(2 * change, kSaturated)) : 0;
  }
  return reach;
}

}  // namespace outpace
