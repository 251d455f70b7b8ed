#include "cuda/device/context.h"

#include <array>

#include "base/stopwatch.h"
#include "cuda/device/build.h"
#include "cuda/device/log.h"
#include "cuda/device/ranges.h"
#include "cuda/device/step_times.h"

namespace outpace::cuda {
namespace {

constexpr std::string_view kRunAction =
    "run the model (OUTPACE_LOG=1 tries each step alone, and names one that faults)";

DeviceMemory zeroed_memory(int64_t bytes, std::string_view purpose, const Stream& stream) {
  DeviceMemory memory(bytes, purpose);
  stream.fill(memory.at(0), 0, bytes);
  return memory;
}

}  // namespace

CudaContext::CudaContext(std::shared_ptr<const Image> image, std::unique_ptr<Launcher> launcher)
    : image_(std::move(image)),
      launcher_(std::move(launcher)),
      stream_(launcher_->stream()),
      inputs_(image_->plan.inputs),
      outputs_(image_->plan.outputs),
      arena_(zeroed_memory(image_->summary.arena_bytes, "intermediate tensors", stream_)),
      main_(make_lane()) {}

CudaContext::Lane CudaContext::make_lane() {
  Lane lane{zeroed_memory(inputs_.bytes(), "the inputs", stream_),
            zeroed_memory(outputs_.bytes(), "the outputs", stream_)};
  for (int step = 0; step < image_->tactics.size(); ++step) {
    Commands& commands =
        lane.steps.emplace_back(launcher_->commands_for(image_->tactics[step], locator(step, lane)));
    enclose_in_ranges(commands, image_->plan, step);
    warm_up(step, commands);
  }
  lane.graph = DeviceGraph(stream_, lane.steps, image_->schedule);
  stream_.finish("prepare the model");
  return lane;
}

Locator CudaContext::locator(int step, const Lane& lane) const {
  return {[this, step, &lane](const Address& address) {
    if (const auto key = constant_key(image_->plan, image_->tactics[step], address)) {
      return image_->weights.at(image_->weight_offsets.at(*key));
    }
    const bool is_scratch = address.base == Address::Base::scratch;
    const Buffer& buffer =
        image_->plan.buffers[is_scratch ? image_->scratch[step].at(address.index) : address.index];
    if (buffer.space == Space::input) return lane.inputs.at(inputs_.offset_of(buffer.port));
    if (buffer.space == Space::output) return lane.outputs.at(outputs_.offset_of(buffer.port));
    return arena_.at(buffer.offset);
  }};
}

// A library loads code on its first call, which must not happen while a graph is recorded. Our own
// kernels run here only for the log, to pin a fault on its step.
void CudaContext::warm_up(int step, const Commands& commands) const {
  if (!logging() && std::ranges::all_of(commands, &Command::is_our_kernel)) return;
  const std::string action =
      fmt::format("run {} as '{}'", step_label(image_->plan, step), image_->summary.tactics[step]);
  log_line("{}", action);
  try {
    for (const Command& command : commands) command.enqueue(stream_.get());
  } catch (const Refusal& refusal) {
    stream_.finish(action);
    throw Refusal(fmt::format("cannot {}: {}", action, refusal.what()));
  }
  stream_.finish(action);
}

RunTiming CudaContext::run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  const ContextScope scope(image_->context);
  const Stopwatch latency;
  RunTiming timing;
  inputs_.pinned();  // allocated outside the timed spans
  outputs_.pinned();
  stream_.wait_for(released_);
  stream_.record(started_);
  inputs_.upload(inputs, main_.inputs, stream_);
  stream_.record(copied_in_);
  const Stopwatch enqueue;
  main_.graph.launch(stream_);
  timing.enqueue = enqueue.milliseconds();
  stream_.record(computed_);
  outputs_.start_download(main_.outputs, stream_);
  stream_.record(copied_out_);
  outputs_.finish_download(outputs, kRunAction);
  stream_.finish(kRunAction);
  timing.latency = latency.milliseconds();
  timing.copy_in = copied_in_.milliseconds_since(started_);
  timing.compute = computed_.milliseconds_since(copied_in_);
  timing.copy_out = copied_out_.milliseconds_since(computed_);
  return timing;
}

// The graph's addresses are fixed, so tensors are copied to and from them.
void CudaContext::enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
                          Queue& queue) {
  const ContextScope scope(image_->context);
  const Stream stream(static_cast<CUstream>(queue.stream()));
  stream.wait_for(released_);
  for (int port = 0; port < inputs.size(); ++port) {
    queue.copy(as_pointer(main_.inputs.at(inputs_.offset_of(port))), inputs[port].data.get(),
               inputs[port].byte_size());
  }
  main_.graph.launch(stream);
  for (int port = 0; port < outputs.size(); ++port) {
    queue.copy(outputs[port].data.get(), as_pointer(main_.outputs.at(outputs_.offset_of(port))),
               outputs[port].byte_size());
  }
  stream.record(released_);
}

std::vector<double> CudaContext::time_compute(int runs) {
  const ContextScope scope(image_->context);
  return main_.graph.time(stream_, runs, kRunAction);
}

double CudaContext::time_pipeline(int runs) {
  const ContextScope scope(image_->context);
  if (!second_) second_ = make_lane();
  struct Slot {
    const Lane& lane;
    Event filled{Event::Use::ordering}, computed{Event::Use::ordering}, drained{Event::Use::ordering};
  };
  const std::array<Slot, 2> slots = {Slot{main_}, Slot{*second_}};
  const Stream filling, draining;
  const std::byte* const inputs = inputs_.pinned();
  std::byte* const outputs = outputs_.pinned();

  // Waiting for an event that was never recorded, as in each slot's first turn, is no wait.
  // One run more fills the pipeline, and the clock starts when it comes out.
  const Event first_out, last_out;
  for (int run = 0; run <= runs; ++run) {
    const Slot& slot = slots[run % slots.size()];
    filling.wait_for(slot.computed);
    filling.upload(slot.lane.inputs.at(0), inputs, inputs_.bytes());
    filling.record(slot.filled);
    stream_.wait_for(slot.filled);
    stream_.wait_for(slot.drained);
    slot.lane.graph.launch(stream_);
    stream_.record(slot.computed);
    draining.wait_for(slot.computed);
    draining.download(outputs, slot.lane.outputs.at(0), outputs_.bytes());
    draining.record(slot.drained);
    if (run == 0) draining.record(first_out);
  }
  draining.record(last_out);
  draining.finish(kRunAction);
  return last_out.milliseconds_since(first_out) / 1e3;
}

std::vector<double> CudaContext::time_steps(int runs) {
  const ContextScope scope(image_->context);
  return measure_steps(stream_, main_.steps, image_->schedule.programmatic, runs);
}

}  // namespace outpace::cuda
