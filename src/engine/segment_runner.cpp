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
      const OutputAllocator& allocate, std::span<Carried> state)
      : runner_(runner),
        device_inputs_(inputs),
        callers_queue_(&queue),
        allocate_(&allocate),
        state_(state),
        carried_by_input_(inputs.size()) {
    for (Carried& carried : state) carried_by_input_[carried.input] = &carried;
  }

  void complete(const InputShapes& shapes) {
    for (const Pads pads : {Pads::inputs, Pads::counts}) {
      if (pads > runner_.most_padding_) continue;
      padded_ = runner_.engine_.padded_call(shapes, runner_.draws_, pads);
      if (padded_) follow(first_path(padded_->padding), shapes);
      if (is_complete_) return;
      slots_.clear();
      if (padded_ && padded_->padding.symbols.empty()) break;
    }
    padded_.reset();
    follow(first_path(shapes), shapes);
  }

  std::vector<Tensor> host_outputs;
  std::vector<DeviceTensor> device_outputs;

 private:
  Queue& queue() { return callers_queue_ != nullptr ? *callers_queue_ : runner_.own_queue(); }
  bool is_on_host(onnx::Slot slot) const { return slot < std::ssize(host_inputs_); }

  // A padded run stops short if a guard fails, or if it meets an obstacle.
  void follow(const Path& first, const InputShapes& shapes) {
    const Engine& engine = runner_.engine_;
    path_ = first;
    std::vector<onnx::Answers> history;
    while (const std::optional<Segment> segment = engine.find_segment(path_)) {
      std::optional<onnx::Answers> answers = execute(*segment);
      if (!answers || is_complete_) return;
      history.push_back(std::move(*answers));
    }
    size_t replayed = 0;
    const onnx::Tracer take_over = [&](onnx::ImportedSegment imported) -> std::optional<onnx::Answers> {
      if (replayed < history.size()) return history[replayed++];
      return execute(engine.add_segment(path_, std::move(imported)));
    };
    padded_ ? engine.trace_padded(padded_->padding, path_, take_over) : engine.trace(shapes, take_over);
  }

  // Nothing if a guard fails.
  std::optional<onnx::Answers> execute(const Segment& segment) {
    // A run on host tensors waits in the end anyway, and must not get far ahead of a GPU if it is to stop.
    constexpr int kMostSegmentsAhead = 16;
    if (callers_queue_ == nullptr && ++segments_run_ % kMostSegmentsAhead == 0) queue().finish();
    check_interruption();
    const onnx::Wiring& wiring = *segment.wiring;
    if (padded_) {
      std::optional<onnx::SizeProgram::Result> sizes = wiring.sizes->evaluate(padded_->symbols);
      if (!sizes) return std::nullopt;
      live_sizes_ = Tensor::of_integers({onnx::SizeProgram::kSlots}, sizes->slots).converted(DType::i32);
      output_shapes_ = std::move(sizes->outputs);
    }
    const auto is_input_on_host = [&](const onnx::SegmentInput& input) { return is_on_host(input.slot); };
    std::vector<DeviceTensor> inputs;
    // From the host, a cache would travel with all its padding.
    const auto grows = [&] {
      return std::ranges::any_of(segment.program->plan().grown_outputs, [](int port) { return port >= 0; });
    };
    if (callers_queue_ == nullptr && wiring.is_last && std::ranges::all_of(wiring.inputs, is_input_on_host) &&
        !grows()) {
      run_from_host(segment);
    } else if (segment.program) {
      inputs = enqueue(segment);
    }
    onnx::Answers answers = read_back(wiring.readings);
    for (const onnx::Slot slot : wiring.released) slots_.erase(slot);
    is_complete_ = wiring.is_last;
    if (!is_complete_) path_ = next_path(path_, wiring, answers, padded_ ? &padded_->padding : nullptr);
    if (runner_.observer_) runner_.observer_(segment, inputs, answers);
    return answers;
  }

  // A context copies host tensors faster than a queue does.
  void run_from_host(const Segment& segment) {
    std::vector<Tensor> inputs;
    for (const onnx::SegmentInput& input : segment.wiring->inputs) inputs.push_back(host_tensor(input));
    const std::vector<TensorInfo>& outputs = segment.program->plan().outputs;
    for (size_t port = 0; port < outputs.size(); ++port)
      host_outputs.emplace_back(outputs[port].dtype, padded_ ? output_shapes_[port] : outputs[port].shape);
    runner_.context_of(segment.program).run(inputs, host_outputs);
  }

  // Returns the segment's inputs.
  std::vector<DeviceTensor> enqueue(const Segment& segment) {
    const onnx::Wiring& wiring = *segment.wiring;
    const Plan& plan = segment.program->plan();
    std::vector<DeviceTensor> inputs;
    inputs.reserve(wiring.inputs.size());
    std::vector<DeviceTensor> results(plan.outputs.size());
    for (const onnx::SegmentInput& input : wiring.inputs) {
      const TensorInfo& info = plan.inputs[inputs.size()];
      if (Carried* carried = padded_ ? carried_in(input.slot) : nullptr; carried != nullptr) {
        const int grown = plan.grown_outputs[inputs.size()];
        const bool grows_in_place = wiring.is_last && grown == carried->output;
        if (const Shape& room = grows_in_place ? plan.outputs[grown].shape : info.shape;
            carried->room != room || (carried->has_grown && !grows_in_place))
          make_room(*carried, room);
        inputs.push_back({info.dtype, info.shape, carried->tensor->data});
        if (grows_in_place) results[grown] = {info.dtype, carried->room, carried->tensor->data};
        continue;
      }
      const std::shared_ptr<std::byte> whole =
          input.slot < 0 ? runner_.to_device(host_tensor(input), queue()).data : memory_of(input.slot);
      inputs.push_back({info.dtype, live_shape(input, info), {whole, whole.get() + input.offset}});
    }
    Context& context = runner_.context_of(segment.program);
    allocate_results(plan, wiring.is_last, results);
    context.enqueue(inputs, results, queue());
    for (size_t port = 0; !wiring.is_last && port < wiring.outputs.size(); ++port)
      slots_[wiring.outputs[port]] = results[port].data;
    if (wiring.is_last) finish_with(std::move(results));
    return inputs;
  }

  Carried* carried_in(onnx::Slot slot) const {
    return slot >= 0 && slot < std::ssize(carried_by_input_) ? carried_by_input_[slot] : nullptr;
  }

  // The tensor moves only when its capacity changes. Its old memory is left as it is.
  void make_room(Carried& carried, const Shape& room) {
    DeviceTensor whole{carried.tensor->dtype, room};
    whole.data = queue().allocate(whole.byte_size());
    queue().copy_corner(whole, carried.dense(queue()));
    carried.tensor->data = whole.data;
    carried.room = room;
    carried.has_grown = false;
  }

  // A branch that has nothing new for a part of the state gives an empty tensor, which leaves it as it is.
  void finish_with(std::vector<DeviceTensor> results) {
    for (Carried& carried : state_) {
      DeviceTensor& result = results[carried.output];
      const Shape room = result.shape;
      if (padded_) result.shape = output_shapes_[carried.output];
      if (result.byte_size() == 0 && carried.tensor->byte_size() > 0) continue;
      carried.has_grown = result.data == carried.tensor->data;
      carried.tensor = result;
      carried.room = room;
    }
    device_outputs = std::move(results);
  }

  // Only the model's own inputs and outputs are smaller than a padded plan's.
  const Shape& live_shape(const onnx::SegmentInput& input, const TensorInfo& info) const {
    if (!padded_ || input.slot < 0) return info.shape;
    if (input.slot < std::ssize(device_inputs_)) return device_inputs_[input.slot].shape;
    return is_on_host(input.slot) ? host_inputs_[input.slot].shape() : info.shape;
  }

  // Those that have no memory yet.
  void allocate_results(const Plan& plan, bool is_last, std::vector<DeviceTensor>& results) {
    for (int port = 0; port < std::ssize(results); ++port) {
      const TensorInfo& info = plan.outputs[port];
      DeviceTensor& result = results[port];
      if (result.data) continue;
      result = {info.dtype, is_last && padded_ ? output_shapes_[port] : info.shape};
      const bool is_callers = is_last && allocate_ != nullptr && *allocate_ &&
                              std::ranges::count(state_, port, &Carried::output) == 0;
      result.data = is_callers ? (*allocate_)(port, {info.name, info.dtype, result.shape})
                               : queue().allocate(result.byte_size());
    }
  }

  const Tensor& host_tensor(const onnx::SegmentInput& input) {
    if (input.is_live_sizes) return live_sizes_;
    if (!input.is_random_key) return input.known ? *input.known : host_inputs_[input.slot];
    if (!random_key_) random_key_ = runner_.engine_.random_keys().next(runner_.draws_);
    return *random_key_;
  }

  // An input from the host goes to the device when a segment first needs it.
  std::shared_ptr<std::byte> memory_of(onnx::Slot slot) {
    if (Carried* carried = carried_in(slot)) {
      carried->tensor = carried->dense(queue());
      carried->room = carried->tensor->shape;
      return carried->tensor->data;
    }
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
    for (size_t index = 0; index < readings.size(); ++index) {
      if (readings[index].is_size())
        std::ranges::copy(answers[index].integers(), std::back_inserter(padded_->symbols));
    }
    if (waits && runner_.faults_ != nullptr) runner_.faults_->check_call_so_far();
    return answers;
  }

  SegmentRunner& runner_;
  std::span<const Tensor> host_inputs_;
  std::span<const DeviceTensor> device_inputs_;
  Queue* callers_queue_ = nullptr;
  const OutputAllocator* allocate_ = nullptr;
  std::span<Carried> state_;
  std::vector<Carried*> carried_by_input_;
  Path path_;
  bool is_complete_ = false;
  std::optional<PaddedCall> padded_;
  Tensor live_sizes_;
  std::vector<Shape> output_shapes_;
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

// The largest first, so that the workspace hardly moves.
void SegmentRunner::prepare_ranges() {
  std::vector<std::shared_ptr<const Program>> programs = engine_.range_programs();
  std::ranges::sort(programs, std::greater(),
                    [](const auto& program) { return program->summary().arena_bytes; });
  for (const auto& program : programs) {
    check_interruption();
    context_of(program).prepare();
  }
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
                                                 const OutputAllocator& allocate, std::span<Carried> state) {
  Run run(*this, inputs, queue, allocate, state);
  run.complete(shapes);
  return std::move(run.device_outputs);
}

}  // namespace outpace
