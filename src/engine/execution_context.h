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

  using OutputAllocator = outpace::OutputAllocator;

  // Takes every input on the engine's device, in graph order and in the model's types. Returns without
  // waiting for the queue, unless the model has cuts. By default the queue provides the outputs' memory.
  std::vector<DeviceTensor> enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                    const OutputAllocator& allocate = {});

 private:
  struct Prepared {
    std::shared_ptr<const Program> program;  // null if the model has cuts
    std::unique_ptr<Context> context;
  };

  Prepared& prepared_for(const InputShapes& shapes);

  std::shared_ptr<const Engine> engine_;
  Workspace workspace_;
  RecentCache<InputShapes, Prepared> recent_;
  SegmentRunner segments_{*engine_};
  std::atomic<bool> running_ = false;
};

// Uninitialized tensors for Context::run.
std::vector<Tensor> allocate_outputs(const Plan& plan);

std::vector<NamedTensor> named_outputs(const Plan& plan, const std::vector<Tensor>& outputs);

}  // namespace outpace
