#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/context_cache.h"
#include "engine/engine.h"
#include "engine/outputs.h"

namespace outpace {

// Runs a model with cuts, a segment at a time. It belongs to one thread at a time, and the engine outlives
// it.
class SegmentRunner {
 public:
  // Sees each stage after it ran. The program is null if it had nothing to compute.
  using Observer = std::function<void(const Stage&, const std::shared_ptr<const Program>&,
                                      std::span<const DeviceTensor> inputs, const onnx::Answers&)>;

  // Without `faults`, a run goes on whatever its checks find.
  explicit SegmentRunner(const Engine& engine, Observer observer = {}, FaultWatch* faults = nullptr,
                         Draws draws = Draws::fixed);

  // Both take the inputs in graph order and in the model's types, with the overridden ones last. They need
  // `shapes` only to tell which those are.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, std::optional<InputShapes> shapes = {});
  std::vector<DeviceTensor> enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                    const OutputAllocator& allocate = {},
                                    std::optional<InputShapes> shapes = {});

  Queue& own_queue();
  DeviceTensor to_device(const Tensor& tensor, Queue& queue) const;  // on the CPU it shares the elements
  Tensor to_host(const DeviceTensor& tensor, Queue& queue) const;    // valid once the queue has finished

 private:
  class Run;

  const Prepared* find_prepared(const std::string& key);

  const Engine& engine_;
  Observer observer_;
  FaultWatch* faults_;
  Draws draws_;
  std::unique_ptr<Queue> queue_;
  ContextCache<std::string> prepared_;
};

}  // namespace outpace
