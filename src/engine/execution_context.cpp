#include "engine/execution_context.h"

#include "engine/exclusive_use.h"

namespace outpace {
namespace {

std::vector<NamedTensor> named_as_in(const onnx::Source& source, const std::vector<Tensor>& outputs) {
  std::vector<NamedTensor> named;
  named.reserve(outputs.size());
  for (const Tensor& output : outputs) named.push_back({source.graph.outputs[named.size()].name, output});
  return named;
}

}  // namespace

ExecutionContext::ExecutionContext(std::shared_ptr<const Engine> engine)
    : engine_(std::move(engine)), recent_(kRecentPrograms) {}

ExecutionContext::Prepared& ExecutionContext::prepared_for(const InputShapes& shapes) {
  if (Prepared* found = recent_.find(shapes)) return *found;
  Prepared prepared{.program = engine_->program_unless_cut(shapes)};
  if (prepared.program) prepared.context = prepared.program->make_context_in(workspace_);
  const int64_t bytes = bytes_to_keep(prepared.program.get());
  return recent_.insert(shapes, std::move(prepared), bytes);
}

std::vector<NamedTensor> ExecutionContext::run(const std::vector<NamedTensor>& inputs) {
  const ExclusiveUse use(running_);
  const std::vector<Tensor> bound = engine_->signature().bind(inputs);
  const Prepared& prepared = prepared_for(engine_->signature().shapes_of(bound));
  if (!prepared.program) return named_as_in(engine_->source(), segments_.run(bound));
  const std::vector<Tensor> outputs = allocate_outputs(prepared.program->plan());
  prepared.context->run(bound, outputs);
  return named_outputs(prepared.program->plan(), outputs);
}

std::vector<DeviceTensor> ExecutionContext::enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                                    const OutputAllocator& allocate) {
  const ExclusiveUse use(running_);
  const Prepared& prepared = prepared_for(engine_->signature().shapes_of(inputs));
  if (!prepared.program) return segments_.enqueue(inputs, queue, allocate);
  std::vector<DeviceTensor> outputs;
  for (const TensorInfo& info : prepared.program->plan().outputs) {
    DeviceTensor output{info.dtype, info.shape};
    output.data =
        allocate ? allocate(static_cast<int>(outputs.size()), info) : queue.allocate(output.byte_size());
    outputs.push_back(std::move(output));
  }
  prepared.context->enqueue(inputs, outputs, queue);
  return outputs;
}

std::vector<Tensor> allocate_outputs(const Plan& plan) {
  std::vector<Tensor> outputs;
  outputs.reserve(plan.outputs.size());
  for (const TensorInfo& output : plan.outputs) outputs.emplace_back(output.dtype, output.shape);
  return outputs;
}

std::vector<NamedTensor> named_outputs(const Plan& plan, const std::vector<Tensor>& outputs) {
  std::vector<NamedTensor> named;
  named.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) named.push_back({plan.outputs[i].name, outputs[i]});
  return named;
}

}  // namespace outpace
