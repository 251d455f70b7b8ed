#include "engine/outputs.h"

namespace outpace {

std::vector<Tensor> allocate_outputs(const Plan& plan) {
  std::vector<Tensor> outputs;
  outputs.reserve(plan.outputs.size());
  for (const TensorInfo& output : plan.outputs) outputs.emplace_back(output.dtype, output.shape);
  return outputs;
}

std::vector<NamedTensor> named_outputs(const onnx::Source& source, const std::vector<Tensor>& outputs) {
  std::vector<NamedTensor> named;
  named.reserve(outputs.size());
  for (const Tensor& output : outputs) named.push_back({source.graph.outputs[named.size()].name, output});
  return named;
}

}  // namespace outpace
