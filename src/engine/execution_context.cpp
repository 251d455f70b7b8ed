#include "engine/execution_context.h"

#include "engine/exclusive_use.h"

namespace outpace {

ExecutionContext::ExecutionContext(std::shared_ptr<const Engine> engine, OnFault on_fault, Draws draws)
    : engine_(std::move(engine)), faults_(on_fault), draws_(draws) {}

const Prepared& ExecutionContext::prepared_for(const InputShapes& shapes) {
  if (const Prepared* found = recent_.find(shapes)) return *found;
  return recent_.insert(shapes, engine_->program_unless_cut(shapes));
}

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
  const auto& [program, context] = prepared_for(shapes);
  begin_call();
  std::vector<Tensor> outputs;
  if (program) {
    if (takes_random_key(program->plan(), bound.size())) bound.push_back(engine_->random_keys().next(draws_));
    outputs = allocate_outputs(program->plan());
    context->run(bound, outputs);
  } else {
    outputs = segments_.run(bound, std::move(shapes));
  }
  faults_.end_calls();
  return named_outputs(engine_->source(), outputs);
}

std::vector<DeviceTensor> ExecutionContext::enqueue(std::vector<DeviceTensor> inputs, Queue& queue,
                                                    const OutputAllocator& allocate,
                                                    std::span<const size_t> overridden) {
  const ExclusiveUse use(running_);
  InputShapes shapes = engine_->signature().shapes_of(inputs, overridden);
  const auto& [program, context] = prepared_for(shapes);
  begin_call();
  std::vector<DeviceTensor> outputs;
  if (program) {
    if (takes_random_key(program->plan(), inputs.size()))
      inputs.push_back(segments_.to_device(engine_->random_keys().next(draws_), queue));
    outputs = allocate_outputs(program->plan(), queue, allocate);
    context->enqueue(inputs, outputs, queue);
  } else {
    outputs = segments_.enqueue(inputs, queue, allocate, std::move(shapes));
  }
  if (engine_->device_kind() == DeviceKind::cpu) faults_.end_calls();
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
