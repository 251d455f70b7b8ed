#include "engine/segment_runner.h"

#include <unordered_map>

#include "base/error.h"
#include "base/interruption.h"

namespace outpace {

// One run. It follows the stages that the engine remembers for as long as it can. Where they end, the
// importer catches up with the answers so far, and then supplies the remaining segments.
class SegmentRunner::Run {
 public:
  Run(SegmentRunner& runner, InputShapes shapes, Queue& queue, const OutputAllocator& allocate)
      : runner_(runner), shapes_(std::move(shapes)), path_(shapes_), queue_(queue), allocate_(allocate) {}

  void set_input(onnx::Slot slot, const DeviceTensor& tensor) { slots_[slot] = tensor; }
  void set_host_inputs(std::span<const Tensor> tensors) { host_inputs_ = tensors; }

  std::vector<DeviceTensor> outputs() && {
    if (!follow_known_stages()) import_the_rest();
    return std::move(outputs_);
  }

 private:
  bool follow_known_stages() {
    while (const std::shared_ptr<const Stage> stage = runner_.engine_.segments().find_stage(path_)) {
      const Prepared* prepared = stage->key.empty() ? nullptr : runner_.find_prepared(stage->key);
      if (prepared == nullptr && !stage->key.empty()) return false;
      history_.push_back(execute(*stage, prepared));
      if (stage->wiring.is_last) return true;
    }
    return false;
  }

  void import_the_rest() {
    const Engine& engine = runner_.engine_;
    size_t replayed = 0;
    const auto take_over = [&](onnx::Segment segment) {
      if (replayed < history_.size()) return std::optional(history_[replayed++]);
      const std::shared_ptr<const Stage> stage = engine.segments().add_stage(path_, segment);
      const Prepared* prepared = stage->key.empty() ? nullptr : runner_.find_prepared(stage->key);
      if (prepared == nullptr && !stage->key.empty())
        prepared =
            &runner_.prepared_.insert(stage->key, engine.program_for_segment(stage->key, std::move(segment)));
      return std::optional(execute(*stage, prepared));
    };
    onnx::trace_model(engine.source(), shapes_, take_over, checked_with(engine.options()));
  }

  onnx::Answers execute(const Stage& stage, const Prepared* prepared) {
    // A run on host tensors waits in the end anyway, and must not get far ahead of a GPU if it is to stop.
    constexpr int kMostStagesAhead = 16;
    if (!host_inputs_.empty() && ++stages_run_ % kMostStagesAhead == 0) queue_.finish();
    check_interruption();
    const onnx::Wiring& wiring = stage.wiring;
    std::vector<DeviceTensor> inputs;
    if (prepared != nullptr) {
      const Plan& plan = prepared->program->plan();
      for (const onnx::SegmentInput& input : wiring.inputs)
        inputs.push_back(fetch(input, plan.inputs[inputs.size()]));
      std::vector<DeviceTensor> results = allocate_results(plan, wiring.is_last);
      prepared->context->enqueue(inputs, results, queue_);
      for (size_t port = 0; port < wiring.outputs.size(); ++port)
        slots_[wiring.outputs[port]] = results[port];
      if (wiring.is_last) outputs_ = std::move(results);
    }
    onnx::Answers answers = read_back(wiring.readings);
    for (const onnx::Slot slot : wiring.released) slots_.erase(slot);
    path_.extend(answers);
    if (runner_.observer_)
      runner_.observer_(stage, prepared != nullptr ? prepared->program : nullptr, inputs, answers);
    return answers;
  }

  // An input from the host goes to the device when a segment first needs it.
  DeviceTensor fetch(const onnx::SegmentInput& input, const TensorInfo& info) {
    if (input.is_random_key) return random_key();
    if (input.known) return runner_.to_device(*input.known, queue_);
    if (input.slot < std::ssize(host_inputs_) && !slots_.contains(input.slot))
      slots_[input.slot] = runner_.to_device(host_inputs_[input.slot], queue_);
    const std::shared_ptr<std::byte>& whole = slots_.at(input.slot).data;
    return {info.dtype, info.shape, {whole, whole.get() + input.offset}};
  }

  const DeviceTensor& random_key() {
    if (!random_key_)
      random_key_ = runner_.to_device(runner_.engine_.random_keys().next(runner_.draws_), queue_);
    return *random_key_;
  }

  std::vector<DeviceTensor> allocate_results(const Plan& plan, bool is_last) {
    if (!is_last || !allocate_) return allocate_outputs(plan, queue_, {});
    return allocate_outputs(plan, queue_, [&](int port, const TensorInfo& info) {
      return allocate_(port, {runner_.engine_.source().graph.outputs[port].name, info.dtype, info.shape});
    });
  }

  // Answers are copies, since stages keep them and the caller may change its inputs.
  onnx::Answers read_back(const std::vector<onnx::Reading>& readings) {
    onnx::Answers answers;
    bool waits = false;
    for (const onnx::Reading& reading : readings) {
      const Tensor& answer = answers.emplace_back(reading.dtype, reading.shape);
      if (reading.slot < std::ssize(host_inputs_)) {
        std::copy_n(host_inputs_[reading.slot].bytes(), answer.byte_size(), answer.bytes());
      } else {
        queue_.copy(answer.bytes(), slots_.at(reading.slot).data.get(), answer.byte_size());
        waits = true;
      }
    }
    if (waits) queue_.finish();
    if (waits && runner_.faults_ != nullptr) runner_.faults_->check_call_so_far();
    return answers;
  }

  SegmentRunner& runner_;
  InputShapes shapes_;
  Path path_;
  Queue& queue_;
  const OutputAllocator& allocate_;
  std::span<const Tensor> host_inputs_;
  std::unordered_map<onnx::Slot, DeviceTensor> slots_;
  std::optional<DeviceTensor> random_key_;
  std::vector<onnx::Answers> history_;
  std::vector<DeviceTensor> outputs_;
  int64_t stages_run_ = 0;
};

SegmentRunner::SegmentRunner(const Engine& engine, Observer observer, FaultWatch* faults, Draws draws)
    : engine_(engine), observer_(std::move(observer)), faults_(faults), draws_(draws), prepared_(faults) {}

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

const Prepared* SegmentRunner::find_prepared(const std::string& key) {
  if (const Prepared* found = prepared_.find(key)) return found;
  std::shared_ptr<const Program> program = engine_.segments().find_program(key);
  return program ? &prepared_.insert(key, std::move(program)) : nullptr;
}

std::vector<Tensor> SegmentRunner::run(const std::vector<Tensor>& inputs, std::optional<InputShapes> shapes) {
  Queue& queue = own_queue();
  const OutputAllocator by_the_queue;
  Run run(*this, shapes ? std::move(*shapes) : engine_.signature().shapes_of(inputs), queue, by_the_queue);
  run.set_host_inputs(inputs);
  std::vector<Tensor> outputs;
  for (const DeviceTensor& output : std::move(run).outputs()) outputs.push_back(to_host(output, queue));
  queue.finish();
  return outputs;
}

std::vector<DeviceTensor> SegmentRunner::enqueue(const std::vector<DeviceTensor>& inputs, Queue& queue,
                                                 const OutputAllocator& allocate,
                                                 std::optional<InputShapes> shapes) {
  Run run(*this, shapes ? std::move(*shapes) : engine_.signature().shapes_of(inputs), queue, allocate);
  for (onnx::Slot slot = 0; slot < std::ssize(inputs); ++slot) run.set_input(slot, inputs[slot]);
  return std::move(run).outputs();
}

}  // namespace outpace
