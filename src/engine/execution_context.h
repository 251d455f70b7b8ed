#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/segment_runner.h"

namespace outpace {

// The memory and streams with which one thread at a time runs an Engine.
class ExecutionContext {
 public:
  explicit ExecutionContext(std::shared_ptr<const Engine> engine);

  // Takes inputs as Signature::bind does. The outputs are new tensors, in graph order.
  std::vector<NamedTensor> run(const std::vector<NamedTensor>& inputs);

  // Takes every input on the engine's device, in graph order and in the model's types. Returns without
  // waiting for the queue, unless the model has cuts. By default the queue provides the outputs' memory.
  std::vector<DeviceTensor> enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                    const OutputAllocator& allocate = {});

 private:
  const Prepared& prepared_for(const InputShapes& shapes);  // without a program if the model has cuts

  std::shared_ptr<const Engine> engine_;
  ContextCache<InputShapes> recent_;
  SegmentRunner segments_{*engine_};
  std::atomic<bool> running_ = false;
};

}  // namespace outpace
