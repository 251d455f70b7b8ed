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
  std::vector<Tensor> bound = engine_->signature().bind(inputs);
  const Prepared& prepared = prepared_for(engine_->signature().shapes_of(bound));
  begin_call();
  if (prepared.program && takes_random_key(prepared.program->plan(), bound.size()))
    bound.push_back(engine_->random_keys().next(draws_));
  const std::vector<Tensor> outputs =
      prepared.program ? allocate_outputs(prepared.program->plan()) : segments_.run(bound);
  if (prepared.program) prepared.context->run(bound, outputs);
  faults_.end_calls();
  return named_outputs(engine_->source(), outputs);
}

std::vector<DeviceTensor> ExecutionContext::enqueue(std::vector<DeviceTensor> inputs, Queue& queue,
                                                    const OutputAllocator& allocate) {
  const ExclusiveUse use(running_);
  const Prepared& prepared = prepared_for(engine_->signature().shapes_of(inputs));
  begin_call();
  if (prepared.program && takes_random_key(prepared.program->plan(), inputs.size()))
    inputs.push_back(segments_.to_device(engine_->random_keys().next(draws_), queue));
  std::vector<DeviceTensor> outputs = prepared.program
                                          ? allocate_outputs(prepared.program->plan(), queue, allocate)
                                          : segments_.enqueue(inputs, queue, allocate);
  if (prepared.program) prepared.context->enqueue(inputs, outputs, queue);
  if (engine_->device_kind() == DeviceKind::cpu) faults_.end_calls();
  return outputs;
}

void ExecutionContext::finish(Queue& queue) {
  const ExclusiveUse use(running_);
  queue.finish();
  faults_.end_calls();
}

}  // namespace outpace
