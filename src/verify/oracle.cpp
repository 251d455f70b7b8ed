#include "verify/oracle.h"

#include <algorithm>
#include <span>

#include "build/probes.h"
#include "build/quantization_noise.h"
#include "build/trials.h"
#include "verify/onnxruntime.h"

namespace outpace {
namespace {

ValueNames drawn_in(const onnx::Source& source) {
  ValueNames drawn;
  for (const int index : onnx::needed_nodes(source.graph)) {
    const onnx::SourceNode& node = source.graph.nodes[index];
    if (draws_random_numbers(node.op_type)) drawn.insert(node.outputs.begin(), node.outputs.end());
  }
  return drawn;
}

std::vector<Tensor> ask_onnxruntime(const onnx::Source& source, std::vector<Tensor> inputs,
                                    const Engine& engine) {
  const ValueNames drawn = drawn_in(source);
  if (drawn.empty()) return outputs_of_onnxruntime(source, inputs);
  const onnx::Source tapped = with_more_outputs(source, drawn);
  const std::vector<Tensor> results = compute_baseline(tapped, inputs, engine).outputs;
  Sample draws;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!drawn.contains(tapped.graph.outputs[i].name)) continue;
    draws.push_back({tapped.graph.outputs[i].name, results[i]});
    inputs.push_back(results[i]);
  }
  return outputs_of_onnxruntime(fed_with(source, draws), inputs);
}

// In a quantized model each tensor is allowed its own noise. That goes for its bytes too, of which a few
// always round to the next step.
std::vector<OutputCheck> check_tensors(const onnx::Source& tapped, const EngineOptions& options,
                                       const Sample& inputs, const std::vector<Tensor>& expected,
                                       Tolerance tolerance) {
  const std::vector<NamedTensor> actual = run_trial(tapped, options, {inputs});
  std::vector<OutputCheck> checks = check_outputs(actual, expected, tolerance);
  if (all_passed(checks) || !quantizes(tapped)) return checks;
  tolerance.noise = quantization_noise(tapped, options, {inputs});
  for (size_t i = 0; i < checks.size(); ++i) {
    const auto as_numbers = [](const Tensor& tensor) {
      return tensor.dtype() == DType::i8 || tensor.dtype() == DType::u8 ? tensor.converted(DType::f32)
                                                                        : tensor;
    };
    checks[i] =
        check_output({actual[i].name, as_numbers(actual[i].tensor)}, as_numbers(expected[i]), tolerance);
    checks[i].dtype = actual[i].tensor.dtype();
  }
  return checks;
}

}  // namespace

std::string name_of(Oracle oracle) {
  return oracle == Oracle::onnxruntime ? "onnxruntime" : "the unoptimized float32 graph";
}

Baseline ask(Oracle oracle, const onnx::Source& source, const Sample& inputs, const Engine& engine) {
  const std::vector<Tensor> bound = Signature(source).bind(inputs);
  if (oracle == Oracle::unoptimized) return compute_baseline(source, bound, engine);
  return {name_of(oracle), ask_onnxruntime(source, bound, engine)};
}

std::vector<TensorCheck> check_every_tensor(Oracle oracle, const Engine& engine, const Sample& inputs,
                                            const Tolerance& tolerance) {
  constexpr size_t kNodesAtOnce = 400;  // whose results must fit in memory
  const std::vector<const onnx::SourceNode*> nodes = computing_nodes(engine.source());
  const EngineOptions options = trial_options(engine, {inputs});
  std::vector<TensorCheck> checks;
  for (size_t first = 0; first < nodes.size(); first += kNodesAtOnce) {
    const std::span some(&nodes[first], std::min(kNodesAtOnce, nodes.size() - first));
    ValueNames names;
    for (const onnx::SourceNode* node : some) names.insert(node->outputs.begin(), node->outputs.end());
    names.erase("");
    onnx::Source tapped = engine.source();
    tapped.graph.outputs.clear();
    tapped = with_more_outputs(std::move(tapped), names);
    if (tapped.graph.outputs.empty()) continue;
    const std::vector<OutputCheck> found =
        check_tensors(tapped, options, inputs, ask(oracle, tapped, inputs, engine).outputs, tolerance);
    for (const onnx::SourceNode* node : some) {
      for (const OutputCheck& check : found) {
        if (std::ranges::count(node->outputs, check.name) > 0)
          checks.push_back({onnx::display_name(*node), node->op_type, check});
      }
    }
  }
  return checks;
}

}  // namespace outpace
