#pragma once

#include "engine/engine.h"
#include "engine/fault_watch.h"
#include "engine/outputs.h"
#include "engine/state.h"

namespace outpace {

// Runs a model, a segment at a time. It belongs to one thread at a time, and the engine outlives it.
class SegmentRunner {
 public:
  // Sees each segment after it ran, with its inputs if those were on the device, and what was read back.
  using Observer = std::function<void(const Segment&, std::span<const DeviceTensor>, const onnx::Answers&)>;

  // Without `faults`, a run goes on whatever its checks find.
  explicit SegmentRunner(const Engine& engine, Observer observer = {}, FaultWatch* faults = nullptr,
                         Draws draws = Draws::fixed)
      : engine_(engine),
        observer_(std::move(observer)),
        faults_(faults),
        draws_(draws),
        contexts_(kRecentPrograms, engine.options().plan_memory) {}

  // For a report, which shows plans for the call's own shapes.
  void limit_padding(Pads most) { most_padding_ = most; }

  // Both take the inputs in graph order and in the model's types, with the overridden ones last. `state`
  // describes some of the inputs, and afterwards their outputs. If the call fails, it is of no use.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const InputShapes& shapes);
  std::vector<DeviceTensor> enqueue(const std::vector<DeviceTensor>& inputs, const InputShapes& shapes,
                                    Queue& queue, const OutputAllocator& allocate = {},
                                    std::span<Carried> state = {});
  void prepare_ranges();  // makes the contexts that calls within the engine's ranges will need

  Queue& own_queue();
  DeviceTensor to_device(const Tensor& tensor, Queue& queue) const;  // on the CPU it shares the elements
  Tensor to_host(const DeviceTensor& tensor, Queue& queue) const;    // valid once the queue has finished

 private:
  class Run;

  Context& context_of(const std::shared_ptr<const Program>& program);

  const Engine& engine_;
  Observer observer_;
  FaultWatch* faults_;
  Draws draws_;
  Pads most_padding_ = Pads::inputs;
  std::unique_ptr<Queue> queue_;
  Workspace workspace_;  // of all the contexts
  LruCache<const Program*, std::pair<std::shared_ptr<const Program>, std::unique_ptr<Context>>> contexts_;
};

}  // namespace outpace
