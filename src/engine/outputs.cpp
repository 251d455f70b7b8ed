#include "engine/outputs.h"

namespace outpace {

std::vector<Tensor> allocate_outputs(const Plan& plan) {
  std::vector<Tensor> outputs;
  outputs.reserve(plan.outputs.size());
  for (const TensorInfo& output : plan.outputs) outputs.emplace_back(output.dtype, output.shape);
  return outputs;
}

std::vector<DeviceTensor> allocate_outputs(const Plan& plan, Queue& queue, const OutputAllocator* allocate) {
  std::vector<DeviceTensor> outputs;
  for (const TensorInfo& info : plan.outputs) {
    const auto port = static_cast<int>(outputs.size());
    DeviceTensor& output = outputs.emplace_back(DeviceTensor{info.dtype, info.shape});
    output.data =
        allocate != nullptr && *allocate ? (*allocate)(port, info) : queue.allocate(output.byte_size());
  }
  return outputs;
}

std::vector<NamedTensor> named_outputs(const onnx::Source& source, const std::vector<Tensor>& outputs) {
  std::vector<NamedTensor> named;
  named.reserve(outputs.size());
  for (const Tensor& output : outputs) named.push_back({source.graph.outputs[named.size()].name, output});
  return named;
}

}  // namespace outpace
