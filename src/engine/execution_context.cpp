#include "engine/execution_context.h"

#include "engine/exclusive_use.h"

namespace outpace {

ExecutionContext::ExecutionContext(std::shared_ptr<const Engine> engine) : engine_(std::move(engine)) {}

const Prepared& ExecutionContext::prepared_for(const InputShapes& shapes) {
  if (const Prepared* found = recent_.find(shapes)) return *found;
  return recent_.insert(shapes, engine_->program_unless_cut(shapes));
}

std::vector<NamedTensor> ExecutionContext::run(const std::vector<NamedTensor>& inputs) {
  const ExclusiveUse use(running_);
  const std::vector<Tensor> bound = engine_->signature().bind(inputs);
  const Prepared& prepared = prepared_for(engine_->signature().shapes_of(bound));
  if (!prepared.program) return named_outputs(engine_->source(), segments_.run(bound));
  const std::vector<Tensor> outputs = allocate_outputs(prepared.program->plan());
  prepared.context->run(bound, outputs);
  return named_outputs(engine_->source(), outputs);
}

std::vector<DeviceTensor> ExecutionContext::enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                                    const OutputAllocator& allocate) {
  const ExclusiveUse use(running_);
  const Prepared& prepared = prepared_for(engine_->signature().shapes_of(inputs));
  if (!prepared.program) return segments_.enqueue(inputs, queue, allocate);
  std::vector<DeviceTensor> outputs = allocate_outputs(prepared.program->plan(), queue, allocate);
  prepared.context->enqueue(inputs, outputs, queue);
  return outputs;
}

}  // namespace outpace
