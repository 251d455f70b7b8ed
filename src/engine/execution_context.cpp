#include "engine/execution_context.h"

#include "engine/exclusive_use.h"

namespace outpace {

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
  std::vector<Carried> carried = state_.supply(inputs, queue);
  std::vector<DeviceTensor> all;
  all.reserve(inputs.size());
  for (std::optional<DeviceTensor>& input : inputs) all.push_back(std::move(input.value()));
  const InputShapes shapes = engine_->signature().shapes_of(all, overridden);
  begin_call();
  std::vector<DeviceTensor> outputs = runner_.enqueue(all, shapes, queue, allocate, carried);
  if (engine_->device_kind() == DeviceKind::cpu) faults_.end_calls();
  state_.assign(std::move(carried));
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
