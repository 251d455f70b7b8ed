#include "cuda/runtime/context.h"

#include <array>

#include "cuda/driver/log.h"
#include "cuda/runtime/ranges.h"
#include "cuda/tune/build.h"

namespace outpace::cuda {

CudaContext::CudaContext(std::shared_ptr<const Image> image, std::shared_ptr<CudaWorkspace> workspace)
    : image_(std::move(image)),
      workspace_(std::move(workspace)),
      stream_(workspace_->stream()),
      inputs_(image_->plan.inputs),
      outputs_(image_->plan.outputs),
      faults_(workspace_->make_fault_record(image_->plan)) {
  follow_workspace();
}

// The weights may go with it.
CudaContext::~CudaContext() { workspace_->wait_until_released(); }

// Records the graph anew if the workspace's memory has moved.
void CudaContext::follow_workspace() {
  const int64_t arena_bytes = round_up(image_->summary.arena_bytes, kAllocationAlignment);
  const CUdeviceptr start = workspace_->memory(arena_bytes + port_bytes()).at(0);
  if (main_.inputs == start + arena_bytes) return;
  main_ = {};  // so that a failure leaves nothing of the old place
  arena_ = start;
  workspace_->acquire(stream_);
  main_ = make_lane(start + arena_bytes);
}

std::vector<Commands> CudaContext::commands_for(const Lane& lane) const {
  std::vector<Commands> steps;
  for (int step = 0; step < image_->tactics.size(); ++step) {
    steps.push_back(
        workspace_->launcher().commands_for(image_->tactics[step], *image_->kernels, locator(step, lane)));
    enclose_in_ranges(steps.back(), image_->plan, step);
  }
  return steps;
}

CudaContext::Lane CudaContext::make_lane(CUdeviceptr ports) const {
  Lane lane{ports, ports + inputs_.bytes()};
  const std::vector<Commands> steps = commands_for(lane);
  for (int step = 0; step < steps.size(); ++step) {
    warm_up(step, steps[step]);
    std::ranges::remove_copy_if(steps[step], std::back_inserter(lane.library_calls), &Command::is_our_kernel);
  }
  lane.graph = DeviceGraph(stream_, steps, image_->schedule);
  stream_.finish("prepare the model");
  return lane;
}

Locator CudaContext::locator(int step, const Lane& lane) const {
  return {[this, step, &lane](const Address& address) {
    if (const auto key = constant_key(image_->plan, image_->tactics[step], address)) {
      return image_->weights.at(*key).at(0);
    }
    const bool is_scratch = address.base == Address::Base::scratch;
    const Buffer& buffer =
        image_->plan.buffers[is_scratch ? image_->scratch[step].at(address.index) : address.index];
    if (buffer.space == Space::input) return lane.inputs + inputs_.offset_of(buffer.port);
    if (buffer.space == Space::output) return lane.outputs + outputs_.offset_of(buffer.port);
    if (buffer.space == Space::faults) return reinterpret_cast<CUdeviceptr>(faults_->address_of(buffer));
    return arena_ + buffer.offset;
  }};
}

// A library loads code on its first call, which must not happen while a graph is recorded. Our own
// kernels run here only for the log, to pin a fault on its step. A custom call and a check see only
// real data.
void CudaContext::warm_up(int step, const Commands& commands) const {
  if (image_->plan.steps[step].kind == StepKind::custom) return;
  if (!logging() && std::ranges::all_of(commands, &Command::is_our_kernel)) return;
  const std::string action =
      fmt::format("run {} as '{}'", step_label(image_->plan, step), image_->summary.tactics[step]);
  log_line("{}", action);
  const bool checks = writes_faults(image_->plan, image_->plan.steps[step]);
  try {
    for (const Command& command : commands) {
      if (!checks || !command.is_our_kernel) command.enqueue(stream_.get());
    }
  } catch (const Refusal& refusal) {
    stream_.finish(action);
    throw Refusal(fmt::format("cannot {}: {}", action, refusal.what()));
  }
  stream_.finish(action);
}

void CudaContext::run_in_phases(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                                const std::function<void()>& mark) {
  const ContextScope scope(image_->context);
  follow_workspace();
  std::byte* const pinned_inputs = workspace_->pinned(port_bytes());
  std::byte* const pinned_outputs = pinned_inputs + inputs_.bytes();
  workspace_->acquire(stream_);
  mark();
  inputs_.upload(inputs, pinned_inputs, main_.inputs, stream_);
  mark();
  main_.graph.launch(stream_);
  mark();
  outputs_.start_download(main_.outputs, pinned_outputs, stream_);
  mark();
  outputs_.finish_download(pinned_outputs, outputs, kRunAction);
  stream_.finish(kRunAction);
}

// The graph's addresses are fixed, so tensors are copied to and from them.
void CudaContext::enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
                          Queue& queue) {
  const ContextScope scope(image_->context);
  const Stream stream(static_cast<CUstream>(queue.stream()));
  if (stream.capture_status() != CU_STREAM_CAPTURE_STATUS_NONE) {
    fail(ErrorKind::bad_input,
         "the stream is being captured into a CUDA graph, which a run cannot join. It is a graph already.");
  }
  follow_workspace();
  workspace_->acquire(stream);
  try {
    for (int port = 0; port < inputs.size(); ++port) {
      queue.copy(as_pointer(main_.inputs + inputs_.offset_of(port)), inputs[port].data.get(),
                 inputs[port].byte_size());
    }
    main_.graph.launch(stream);
    for (int port = 0; port < outputs.size(); ++port) {
      queue.copy(outputs[port].data.get(), as_pointer(main_.outputs + outputs_.offset_of(port)),
                 outputs[port].byte_size());
    }
  } catch (...) {
    workspace_->release(stream);  // what was enqueued before a custom call failed still uses the memory
    throw;
  }
  workspace_->release(stream);
}

}  // namespace outpace::cuda
