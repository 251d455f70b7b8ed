#include "cuda/runtime/timer.h"

#include "cuda/runtime/step_times.h"

namespace outpace::cuda {

CudaTimer::CudaTimer(std::unique_ptr<CudaContext> context, std::vector<Tensor> inputs,
                     std::vector<Tensor> outputs)
    : context_(std::move(context)), host_inputs_(std::move(inputs)), host_outputs_(std::move(outputs)) {
  context_->run(host_inputs_, host_outputs_);
}

RunTiming CudaTimer::time_call() {
  const ContextScope scope(context_->image_->context);
  const Stopwatch clock;
  std::array<double, 4> reached = {}, left = {};  // each mark, by the host's clock
  int next = 0;
  context_->run_in_phases(host_inputs_, host_outputs_, [&] {
    reached[next] = clock.milliseconds();
    stream_.record(marks_[next]);
    left[next++] = clock.milliseconds();
  });
  const double latency = clock.milliseconds();
  const auto phase = [&](int first) { return marks_[first + 1].milliseconds_since(marks_[first]); };
  return {phase(0), phase(1), phase(2), reached[2] - left[1], latency};
}

std::vector<double> CudaTimer::time_compute(int runs) {
  const ContextScope scope(context_->image_->context);
  return context_->main_.graph.time(stream_, runs, kRunAction);
}

double CudaTimer::time_pipeline(int runs) {
  const ContextScope scope(context_->image_->context);
  if (!second_) {
    second_ports_ = DeviceMemory(context_->port_bytes(), "a second set of inputs and outputs");
    stream_.copy(second_ports_.at(0), context_->main_.inputs, context_->inputs_.bytes());
    second_ = context_->make_lane(second_ports_.at(0));
  }
  struct Slot {
    const CudaContext::Lane& lane;
    Event filled{Event::Use::ordering}, computed{Event::Use::ordering}, drained{Event::Use::ordering};
  };
  const std::array<Slot, 2> slots = {Slot{context_->main_}, Slot{*second_}};
  const Stream filling, draining;
  std::byte* const inputs =
      context_->workspace_->pinned(context_->port_bytes());  // as the last run left them
  std::byte* const outputs = inputs + context_->inputs_.bytes();

  // Waiting for an event that was never recorded, as in each slot's first turn, is no wait.
  // One run more fills the pipeline, and the clock starts when it comes out.
  const Event first_out, last_out;
  for (int run = 0; run <= runs; ++run) {
    const Slot& slot = slots[run % slots.size()];
    filling.wait_for(slot.computed);
    filling.upload(slot.lane.inputs, inputs, context_->inputs_.bytes());
    filling.record(slot.filled);
    stream_.wait_for(slot.filled);
    stream_.wait_for(slot.drained);
    slot.lane.graph.launch(stream_);
    stream_.record(slot.computed);
    draining.wait_for(slot.computed);
    draining.download(outputs, slot.lane.outputs, context_->outputs_.bytes());
    draining.record(slot.drained);
    if (run == 0) draining.record(first_out);
  }
  draining.record(last_out);
  draining.finish(kRunAction);
  return last_out.milliseconds_since(first_out) / 1e3;
}

std::vector<double> CudaTimer::time_steps(int runs) {
  const ContextScope scope(context_->image_->context);
  return measure_steps(stream_, context_->commands_for(context_->main_),
                       context_->image_->schedule.programmatic, runs);
}

}  // namespace outpace::cuda
