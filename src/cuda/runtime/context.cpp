#include "cuda/runtime/context.h"

#include "base/corner.h"
#include "cuda/driver/corner_copies.h"
#include "cuda/driver/interop.h"
#include "cuda/driver/log.h"
#include "cuda/runtime/ranges.h"
#include "cuda/tune/build.h"

namespace outpace::cuda {
namespace {

// A tensor that is smaller than the plan's is replaced by an uninitialized one.
std::vector<Tensor> with_planned_shapes(std::vector<Tensor> tensors, const std::vector<TensorInfo>& planned) {
  for (size_t port = 0; port < std::min(tensors.size(), planned.size()); ++port) {
    if (tensors[port].size() < element_count(planned[port].shape))
      tensors[port] = Tensor(tensors[port].dtype(), planned[port].shape);
  }
  return tensors;
}

// The driver copies a whole tensor as well as our kernel does, and needs nothing compiled. But the kernel
// moves many in one launch, and a plan for many sizes has it anyway.
bool is_for_the_driver(const Image& image, const DeviceTensor& tensor, const Shape& planned) {
  return !image.is_for_many_sizes && element_count(tensor.shape) == element_count(planned);
}

}  // namespace

CudaContext::CudaContext(std::shared_ptr<const Image> image, std::shared_ptr<CudaWorkspace> workspace)
    : image_(std::move(image)),
      workspace_(std::move(workspace)),
      stream_(workspace_->stream()),
      inputs_(image_->plan.inputs),
      outputs_(image_->plan.outputs),
      faults_(workspace_->make_fault_record(image_->plan)) {
  if (const int64_t bytes = image_->counter_offsets.back(); bytes > 0) {
    counters_ = DeviceMemory(bytes, "the counters of kernels");
    stream_.fill(counters_.at(0), 0, bytes);
  }
  follow_workspace();
}

// The weights may go with it.
CudaContext::~CudaContext() { workspace_->wait_until_released(); }

// Records the graph anew if any of its memory has moved.
void CudaContext::follow_workspace(std::vector<CUdeviceptr> residents) {
  const CUdeviceptr start = workspace_->memory(memory_bytes()).at(0),
                    ports = start + memory_bytes() - port_bytes();
  if (main_.inputs == ports && main_.residents == residents) return;
  workspace_->wait_until_released();
  main_ = {};  // so that a failure leaves nothing of the old place
  arena_ = start;
  main_ = make_lane(ports, std::move(residents));
}

void CudaContext::prepare() {
  const ContextScope scope(image_->context);
  workspace_->keep_at_least(memory_bytes());
  workspace_->pinned(port_bytes());
  CornerCopies::prepare();
}

CUdeviceptr CudaContext::address_of_output(int port, const Lane& lane) const {
  return !lane.residents.empty() && lane.residents[port] != 0 ? lane.residents[port]
                                                              : lane.outputs + outputs_.offset_of(port);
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

CudaContext::Lane CudaContext::make_lane(CUdeviceptr ports, std::vector<CUdeviceptr> residents) const {
  Lane lane{ports, ports + inputs_.bytes(), std::move(residents)};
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
    if (address.base == Address::Base::counters) return counters_.at(image_->counter_offsets[step]);
    const bool is_scratch = address.base == Address::Base::scratch;
    const Buffer& buffer =
        image_->plan.buffers[is_scratch ? image_->scratch[step].at(address.index) : address.index];
    if (buffer.space == Space::input) return lane.inputs + inputs_.offset_of(buffer.port);
    if (buffer.space == Space::output) return address_of_output(buffer.port, lane);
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

void CudaContext::run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  const Plan& plan = image_->plan;
  const std::vector<Tensor> whole_inputs = with_planned_shapes(inputs, plan.inputs),
                            whole_outputs = with_planned_shapes(outputs, plan.outputs);
  const auto corner = [](const Tensor& whole, const Tensor& live) {
    return Corner(whole.shape(), live.shape(), size_of(live.dtype()));
  };
  for (size_t port = 0; port < inputs.size(); ++port) {
    const Tensor &whole = whole_inputs[port], &live = inputs[port];
    if (whole.bytes() != live.bytes())
      corner(whole, live).insert(whole.bytes(), live.bytes(), /*clears_rest=*/true);
  }
  run_in_phases(whole_inputs, whole_outputs, [] {});
  for (size_t port = 0; port < outputs.size(); ++port) {
    const Tensor &whole = whole_outputs[port], &live = outputs[port];
    if (whole.bytes() != live.bytes()) corner(whole, live).extract(live.bytes(), whole.bytes());
  }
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
  CornerCopies growing;
  const Plan& plan = image_->plan;
  for (int port = 0; port < std::ssize(plan.grown_outputs); ++port) {
    const int grown = plan.grown_outputs[port];
    if (grown < 0) continue;
    const DeviceTensor uploaded{
        inputs[port].dtype(),
        inputs[port].shape(),
        {std::shared_ptr<void>(),
         static_cast<std::byte*>(as_pointer(main_.inputs + inputs_.offset_of(port)))}};
    growing.insert(as_pointer(address_of_output(grown, main_)), plan.outputs[grown].shape, uploaded,
                   /*clears_rest=*/false);
  }
  growing.enqueue(stream_.get());
  mark();
  main_.graph.launch(stream_);
  mark();
  outputs_.start_download(main_.outputs, pinned_outputs, stream_);
  mark();
  outputs_.finish_download(pinned_outputs, outputs, kRunAction);
  stream_.finish(kRunAction);
}

void CudaContext::copy_in(std::span<const DeviceTensor> inputs, const Stream& stream) const {
  const Plan& plan = image_->plan;
  CornerCopies copies;
  for (int port = 0; port < std::ssize(inputs); ++port) {
    const DeviceTensor& input = inputs[port];
    const int grown = plan.grown_outputs[port];
    const Shape& shape = grown < 0 ? plan.inputs[port].shape : plan.outputs[grown].shape;
    void* const home =
        as_pointer(grown < 0 ? main_.inputs + inputs_.offset_of(port) : address_of_output(grown, main_));
    if (home == input.data.get()) continue;
    if (is_for_the_driver(*image_, input, shape)) {
      copy_in_stream(home, input.data.get(), input.byte_size(), stream.get());
    } else {
      copies.insert(home, shape, input, /*clears_rest=*/grown < 0 && !plan.uncleared_inputs.contains(port));
    }
  }
  copies.enqueue(stream.get());
}

void CudaContext::copy_out(std::span<const DeviceTensor> outputs, const Stream& stream) const {
  CornerCopies copies;
  for (int port = 0; port < std::ssize(outputs); ++port) {
    const DeviceTensor& output = outputs[port];
    const Shape& shape = image_->plan.outputs[port].shape;
    void* const home = as_pointer(address_of_output(port, main_));
    if (home == output.data.get()) continue;
    if (is_for_the_driver(*image_, output, shape)) {
      copy_in_stream(output.data.get(), home, output.byte_size(), stream.get());
    } else {
      copies.extract(output, home, shape);
    }
  }
  copies.enqueue(stream.get());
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
  std::vector<CUdeviceptr> residents;
  for (size_t port = 0; port < image_->plan.grown_outputs.size(); ++port) {
    const int grown = image_->plan.grown_outputs[port];
    if (grown < 0 || inputs[port].data != outputs[grown].data) continue;
    residents.resize(outputs.size());
    residents[grown] = reinterpret_cast<CUdeviceptr>(inputs[port].data.get());
  }
  follow_workspace(std::move(residents));
  workspace_->acquire(stream);
  try {
    copy_in(inputs, stream);
    main_.graph.launch(stream);
    copy_out(outputs, stream);
  } catch (...) {
    workspace_->release(stream);  // what was enqueued before a custom call failed still uses the memory
    throw;
  }
  workspace_->release(stream);
}

}  // namespace outpace::cuda
