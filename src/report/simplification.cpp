#include "report/simplification.h"

#include <array>

#include "base/model_limits.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "build/check_samples.h"
#include "build/sample_inputs.h"
#include "engine/execution_context.h"
#include "report/table.h"

namespace outpace {
namespace {

constexpr size_t kGuessedDataSets = 2;

std::vector<NamedTensor> run_unoptimized(const onnx::Source& source, const std::vector<NamedTensor>& inputs) {
  const std::vector<std::string> names = optimization_names();
  const EngineOptions options{.device = {cpu_backend_if_built(0) ? DeviceKind::cpu : DeviceKind::automatic},
                              .precision = Precision::fp32,
                              .disabled = {names.begin(), names.end()},
                              .tune = false};
  const auto engine = std::make_shared<const Engine>(ModelFile{source}, options);
  return ExecutionContext(engine, OnFault::fail, Draws::fixed).run(inputs);
}

int64_t weight_bytes_of(const onnx::SourceGraph& graph) {
  int64_t bytes = 0;
  for (const onnx::StoredTensor& weight : graph.initializers) bytes += weight.data.byte_size();
  for (const onnx::SourceNode& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* tensor = std::get_if<onnx::StoredTensor>(&attribute)) bytes += tensor->data.byte_size();
    }
  }
  return bytes;
}

}  // namespace

Verification check_simplified(const onnx::Source& original, const onnx::Source& simplified,
                              const std::vector<InputShapes>& shapes, std::optional<double> tolerance) {
  Verification result;
  std::string first_obstacle;
  size_t tried = 0;
  for (InputShapes candidate : shapes.empty() ? guessed_shapes(original) : shapes) {
    if (shapes.empty() && result.data_sets.size() == kGuessedDataSets) break;
    std::vector<NamedTensor> inputs;
    std::vector<Tensor> expected;
    try {
      // Later guesses stay long, in case the short ones fail beyond a host sync.
      if (shapes.empty() && tried++ < kGuessedDataSets)
        candidate = shortened_if_data_dependent(original, candidate);
      if (shapes.empty()) candidate = affordable_shapes(original, candidate);
      inputs = sample_inputs(original, candidate);
      expected = transformed(run_unoptimized(original, inputs), &NamedTensor::tensor);
    } catch (const Error& error) {
      const bool is_beyond_limit = dynamic_cast<const BeyondLimit*>(&error) != nullptr;
      if (!shapes.empty() || (is_beyond_limit && !Signature(original).is_dynamic())) throw;
      if (first_obstacle.empty()) first_obstacle = in_one_line(error);
      continue;
    }
    result.data_sets.push_back(
        {shapes_text(inputs), "the original model",
         check_outputs(run_unoptimized(simplified, inputs), expected, {.fixed = tolerance})});
  }
  if (result.data_sets.empty()) {
    result.notes = {"the result was not checked, because Outpace cannot run the original: " + first_obstacle};
  }
  return result;
}

std::string describe_simplification(const onnx::Source& original, const onnx::Simplified& simplified) {
  const onnx::SourceGraph &before = original.graph, &after = simplified.source.graph;
  std::map<std::string, std::array<size_t, 2>> counts;
  for (const onnx::SourceNode& node : before.nodes) ++counts[node.op_type][0];
  for (const onnx::SourceNode& node : after.nodes) ++counts[node.op_type][1];
  Table table("lrr");
  table.add_row({"", "before", "after"});
  for (const auto& [op_type, count] : counts) {
    table.add_row({op_type, std::to_string(count[0]), std::to_string(count[1])});
  }
  table.add_row({"all nodes", std::to_string(before.nodes.size()), std::to_string(after.nodes.size())});
  table.add_row({"weights", byte_count(weight_bytes_of(before)), byte_count(weight_bytes_of(after))});
  std::vector<std::string> rewrites;
  for (const auto& [name, count] : simplified.rewrites) rewrites.push_back(fmt::format("{} {}", name, count));
  return table.text() + (rewrites.empty() ? "" : fmt::format("Rewrites: {}\n", joined(rewrites)));
}

}  // namespace outpace
