#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/segment_runner.h"

namespace outpace {

// The memory and streams with which one thread at a time runs an Engine.
class ExecutionContext {
 public:
  explicit ExecutionContext(std::shared_ptr<const Engine> engine, OnFault on_fault = OnFault::fail,
                            Draws draws = Draws::anew);

  // Takes inputs as Signature::bind and bind_overrides do. The outputs are new tensors, in graph order.
  std::vector<NamedTensor> run(const std::vector<NamedTensor>& inputs);

  // Takes every input on the engine's device, in graph order and in the model's types. Returns without
  // waiting for the queue, unless the model needs a host sync. By default the queue provides the outputs'
  // memory. On a GPU, an index out of range may therefore fail only `finish` or a later call. `overridden` is
  // as for Signature::read_shapes.
  std::vector<DeviceTensor> enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                    const OutputAllocator& allocate = {},
                                    std::span<const size_t> overridden = {});
  // The same, where an input that the state carries may be left out. Those of the outputs that it carries are
  // not for the caller to read.
  std::vector<DeviceTensor> advance(std::vector<std::optional<DeviceTensor>> inputs, Queue& queue,
                                    const OutputAllocator& allocate = {},
                                    std::span<const size_t> overridden = {});
  State& state() { return state_; }
  const State& state() const { return state_; }
  void prepare_ranges() { runner_.prepare_ranges(); }

  // Waits for the queue of the last `enqueue`.
  void finish(Queue& queue);
  // In place of that, for a caller who has waited in another way.
  void check_finished_calls();

 private:
  struct Reuse;

  void begin_call();

  std::shared_ptr<const Engine> engine_;
  FaultWatch faults_;
  SegmentRunner runner_;
  State state_{engine_->source(), engine_->signature()};
  std::atomic<bool> running_ = false;

  // Of the call under way. They outlive it, so that a decoder's many shapes need no new memory for each
  // token.
  std::vector<DeviceTensor> inputs_;
  std::vector<Carried> carried_;
  InputShapes shapes_;
};

}  // namespace outpace
