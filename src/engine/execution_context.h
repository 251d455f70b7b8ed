#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/engine.h"

namespace outpace {

// The memory and streams with which one thread at a time runs an Engine.
class ExecutionContext {
 public:
  explicit ExecutionContext(std::shared_ptr<const Engine> engine);

  // Takes inputs as Signature::bind does. The outputs are new tensors, in graph order.
  std::vector<NamedTensor> run(const std::vector<NamedTensor>& inputs);

  // Provides the memory of output `port`, once its shape is known.
  using OutputAllocator = std::function<std::shared_ptr<std::byte>(int port, const TensorInfo& output)>;

  // Takes every input on the engine's device, in graph order and in the model's types. Returns without
  // waiting for the queue, unless the model has cuts. By default the queue provides the outputs' memory.
  std::vector<DeviceTensor> enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                    const OutputAllocator& allocate = {});

 private:
  struct Prepared {
    std::shared_ptr<const Program> program;
    std::unique_ptr<Context> context;
  };

  Prepared& prepared_for(const InputShapes& shapes);

  std::shared_ptr<const Engine> engine_;
  RecentCache<InputShapes, Prepared> recent_;
  std::atomic<bool> running_ = false;
};

// Uninitialized tensors for Context::run.
std::vector<Tensor> allocate_outputs(const Plan& plan);

std::vector<NamedTensor> named_outputs(const Plan& plan, const std::vector<Tensor>& outputs);

}  // namespace outpace
