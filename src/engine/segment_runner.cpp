#include "engine/segment_runner.h"

#include <unordered_map>

#include "base/interruption.h"

namespace outpace {

// One call. It follows the segments that the engine remembers for as long as it can. Where they end, the
// importer catches up with the answers so far, and then supplies the rest.
class SegmentRunner::Run {
 public:
  // A call gives either host tensors, or device tensors and a queue.
  Run(SegmentRunner& runner, std::span<const Tensor> inputs) : runner_(runner), host_inputs_(inputs) {}
  Run(SegmentRunner& runner, std::span<const DeviceTensor> inputs, Queue& queue,
      const OutputAllocator& allocate)
      : runner_(runner), device_inputs_(inputs), callers_queue_(&queue), allocate_(&allocate) {}

  void complete(const InputShapes& shapes) {
    const Engine& engine = runner_.engine_;
    path_ = first_path(shapes);
    std::vector<onnx::Answers> history;
    while (const std::optional<Segment> segment = engine.find_segment(path_)) {
      onnx::Answers answers = execute(*segment);
      if (segment->wiring->is_last) return;
      history.push_back(std::move(answers));
    }
    size_t replayed = 0;
    engine.trace(shapes, [&](onnx::ImportedSegment imported) {
      if (replayed < history.size()) return history[replayed++];
      return execute(engine.add_segment(path_, std::move(imported)));
    });
  }

  std::vector<Tensor> host_outputs;
  std::vector<DeviceTensor> device_outputs;

 private:
  Queue& queue() { return callers_queue_ != nullptr ? *callers_queue_ : runner_.own_queue(); }
  bool is_on_host(onnx::Slot slot) const { return slot < std::ssize(host_inputs_); }

  onnx::Answers execute(const Segment& segment) {
    // A run on host tensors waits in the end anyway, and must not get far ahead of a GPU if it is to stop.
    constexpr int kMostSegmentsAhead = 16;
    if (callers_queue_ == nullptr && ++segments_run_ % kMostSegmentsAhead == 0) queue().finish();
    check_interruption();
    const onnx::Wiring& wiring = *segment.wiring;
    const auto is_input_on_host = [&](const onnx::SegmentInput& input) { return is_on_host(input.slot); };
    std::vector<DeviceTensor> inputs;
    if (callers_queue_ == nullptr && wiring.is_last && std::ranges::all_of(wiring.inputs, is_input_on_host)) {
      run_from_host(segment);
    } else if (segment.program) {
      inputs = enqueue(segment);
    }
    onnx::Answers answers = read_back(wiring.readings);
    for (const onnx::Slot slot : wiring.released) slots_.erase(slot);
    if (!wiring.is_last) path_ = next_path(path_, answers);
    if (runner_.observer_) runner_.observer_(segment, inputs, answers);
    return answers;
  }

  // A context copies host tensors faster than a queue does.
  void run_from_host(const Segment& segment) {
    std::vector<Tensor> inputs;
    for (const onnx::SegmentInput& input : segment.wiring->inputs) inputs.push_back(host_tensor(input));
    host_outputs = allocate_outputs(segment.program->plan());
    runner_.context_of(segment.program).run(inputs, host_outputs);
  }

  // Returns the segment's inputs.
  std::vector<DeviceTensor> enqueue(const Segment& segment) {
    const onnx::Wiring& wiring = *segment.wiring;
    const Plan& plan = segment.program->plan();
    std::vector<DeviceTensor> inputs;
    inputs.reserve(wiring.inputs.size());
    for (const onnx::SegmentInput& input : wiring.inputs) {
      const TensorInfo& info = plan.inputs[inputs.size()];
      const std::shared_ptr<std::byte> whole =
          input.slot < 0 ? runner_.to_device(host_tensor(input), queue()).data : memory_of(input.slot);
      inputs.push_back({info.dtype, info.shape, {whole, whole.get() + input.offset}});
    }
    Context& context = runner_.context_of(segment.program);
    std::vector<DeviceTensor> results = allocate_outputs(plan, queue(), wiring.is_last ? allocate_ : nullptr);
    context.enqueue(inputs, results, queue());
    for (size_t port = 0; port < wiring.outputs.size(); ++port)
      slots_[wiring.outputs[port]] = results[port].data;
    if (wiring.is_last) device_outputs = std::move(results);
    return inputs;
  }

  const Tensor& host_tensor(const onnx::SegmentInput& input) {
    if (!input.is_random_key) return input.known ? *input.known : host_inputs_[input.slot];
    if (!random_key_) random_key_ = runner_.engine_.random_keys().next(runner_.draws_);
    return *random_key_;
  }

  // An input from the host goes to the device when a segment first needs it.
  const std::shared_ptr<std::byte>& memory_of(onnx::Slot slot) {
    if (slot < std::ssize(device_inputs_)) return device_inputs_[slot].data;
    if (is_on_host(slot) && !slots_.contains(slot))
      slots_[slot] = runner_.to_device(host_inputs_[slot], queue()).data;
    return slots_.at(slot);
  }

  // Answers are copies, since the engine keeps them and the caller may change its inputs.
  onnx::Answers read_back(const std::vector<onnx::Reading>& readings) {
    onnx::Answers answers;
    bool waits = false;
    for (const onnx::Reading& reading : readings) {
      const Tensor& answer = answers.emplace_back(reading.dtype, reading.shape);
      if (is_on_host(reading.slot)) {
        std::copy_n(host_inputs_[reading.slot].bytes(), answer.byte_size(), answer.bytes());
      } else {
        queue().copy(answer.bytes(), memory_of(reading.slot).get(), answer.byte_size());
        waits = true;
      }
    }
    if (waits) queue().finish();
    if (waits && runner_.faults_ != nullptr) runner_.faults_->check_call_so_far();
    return answers;
  }

  SegmentRunner& runner_;
  std::span<const Tensor> host_inputs_;
  std::span<const DeviceTensor> device_inputs_;
  Queue* callers_queue_ = nullptr;
  const OutputAllocator* allocate_ = nullptr;
  Path path_;
  std::unordered_map<onnx::Slot, std::shared_ptr<std::byte>> slots_;
  std::optional<Tensor> random_key_;
  int64_t segments_run_ = 0;
};

Queue& SegmentRunner::own_queue() {
  if (!queue_) queue_ = engine_.backend().make_queue(std::nullopt);
  return *queue_;
}

DeviceTensor SegmentRunner::to_device(const Tensor& tensor, Queue& queue) const {
  if (engine_.device_kind() == DeviceKind::cpu)
    return {tensor.dtype(), tensor.shape(), {std::make_shared<Tensor>(tensor), tensor.bytes()}};
  DeviceTensor copy{tensor.dtype(), tensor.shape(), queue.allocate(tensor.byte_size())};
  queue.copy(copy.data.get(), tensor.bytes(), tensor.byte_size());
  return copy;
}

Tensor SegmentRunner::to_host(const DeviceTensor& tensor, Queue& queue) const {
  if (engine_.device_kind() == DeviceKind::cpu) return {tensor.dtype, tensor.shape, tensor.data};
  Tensor copy(tensor.dtype, tensor.shape);
  queue.copy(copy.bytes(), tensor.data.get(), copy.byte_size());
  return copy;
}

Context& SegmentRunner::context_of(const std::shared_ptr<const Program>& program) {
  if (const auto* found = contexts_.find(program.get())) return *found->second;
  std::unique_ptr<Context> context = program->make_context_in(workspace_);
  if (faults_ != nullptr) faults_->watch(*context);
  return *contexts_.insert(program.get(), {program, std::move(context)}, bytes_to_keep(*program)).second;
}

std::vector<Tensor> SegmentRunner::run(const std::vector<Tensor>& inputs, const InputShapes& shapes) {
  Run run(*this, inputs);
  run.complete(shapes);
  for (const DeviceTensor& output : run.device_outputs) run.host_outputs.push_back(to_host(output, *queue_));
  if (!run.device_outputs.empty()) queue_->finish();
  return std::move(run.host_outputs);
}

std::vector<DeviceTensor> SegmentRunner::enqueue(const std::vector<DeviceTensor>& inputs,
                                                 const InputShapes& shapes, Queue& queue,
                                                 const OutputAllocator& allocate) {
  Run run(*this, inputs, queue, allocate);
  run.complete(shapes);
  return std::move(run.device_outputs);
}

}  // namespace outpace
