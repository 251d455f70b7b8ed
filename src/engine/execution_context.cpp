#include "engine/execution_context.h"

#include "engine/exclusive_use.h"

namespace outpace {

// Lets go of a call's tensors when it ends, in whatever way.
struct ExecutionContext::Reuse {
  ~Reuse() {
    for (DeviceTensor& input : context.inputs_) input.data.reset();
    for (Carried& each : context.carried_) {
      if (each.tensor) each.tensor->data.reset();
    }
  }

  ExecutionContext& context;
};

ExecutionContext::ExecutionContext(std::shared_ptr<const Engine> engine, OnFault on_fault, Draws draws)
    : engine_(std::move(engine)), faults_(on_fault), runner_(*engine_, {}, &faults_, draws) {}

void ExecutionContext::begin_call() {
  if (engine_->device_kind() == DeviceKind::cpu) faults_.forget_earlier_calls();
  faults_.begin_call();
}

std::vector<NamedTensor> ExecutionContext::run(const std::vector<NamedTensor>& inputs) {
  const ExclusiveUse use(running_);
  const Signature& signature = engine_->signature();
  std::vector<Tensor> bound = signature.bind(inputs);
  InputShapes shapes = signature.shapes_of(bound);
  for (const NamedTensor& given : signature.bind_overrides(inputs)) {
    shapes[given.name] = given.tensor.shape();
    bound.push_back(given.tensor);
  }
  begin_call();
  const std::vector<Tensor> outputs = runner_.run(bound, shapes);
  faults_.end_calls();
  return named_outputs(engine_->source(), outputs);
}

std::vector<DeviceTensor> ExecutionContext::enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                                    const OutputAllocator& allocate,
                                                    std::span<const size_t> overridden) {
  return advance({inputs.begin(), inputs.end()}, queue, allocate, overridden);
}

std::vector<DeviceTensor> ExecutionContext::advance(std::vector<std::optional<DeviceTensor>> inputs,
                                                    Queue& queue, const OutputAllocator& allocate,
                                                    std::span<const size_t> overridden) {
  const ExclusiveUse use(running_);
  const Reuse reuse{*this};
  state_.supply(inputs, queue, carried_);
  inputs_.resize(inputs.size());
  for (size_t port = 0; port < inputs.size(); ++port) {
    if (inputs[port]) inputs_[port] = std::move(*inputs[port]);
  }
  for (const Carried& each : carried_) inputs_[each.input] = each.tensor.value();
  engine_->signature().read_shapes(inputs_, overridden, shapes_);
  begin_call();
  std::vector<DeviceTensor> outputs = runner_.enqueue(inputs_, shapes_, queue, allocate, carried_);
  if (engine_->device_kind() == DeviceKind::cpu) faults_.end_calls();
  state_.assign(carried_);
  return outputs;
}

void ExecutionContext::finish(Queue& queue) {
  const ExclusiveUse use(running_);
  queue.finish();
  faults_.end_calls();
}

void ExecutionContext::check_finished_calls() {
  const ExclusiveUse use(running_);
  faults_.end_calls();
}

}  // namespace outpace
