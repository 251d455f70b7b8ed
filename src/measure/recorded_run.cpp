#include "measure/recorded_run.h"

#include <algorithm>

#include "engine/segment_runner.h"
#include "onnx/import/random_key.h"
#include "plan/accesses.h"

namespace outpace {
namespace {

void renumber_buffers(Step& step, BufferId first) {
  for (View& view : step.operands) view.buffer += first;
  for (View& view : step.results) view.buffer += first;
  for (BufferId& buffer : step.reads) buffer += first;
  for (BufferId& buffer : step.writes) buffer += first;
  for (Region* region : regions_of(step)) {
    for (Instruction& instruction : region->code) {
      if (instruction.buffer >= 0) instruction.buffer += first;
    }
  }
}

void append_steps(const RecordedRun::Part& part, std::map<std::string, int>& origins, Plan& whole) {
  const Plan& plan = part.program->plan();
  for (Step step : plan.steps) {
    renumber_buffers(step, static_cast<BufferId>(whole.buffers.size()));
    for (int& origin : step.origins) {
      // A plan may also compute a branch that is not taken.
      const auto [entry, is_new] = origins.emplace(plan.origins[origin].name, whole.origins.size());
      if (is_new) whole.origins.push_back(plan.origins[origin]);
      origin = entry->second;
    }
    std::ranges::sort(step.origins);
    step.flops *= part.repeats;
    step.bytes *= part.repeats;
    whole.steps.push_back(std::move(step));
  }
  whole.buffers.insert(whole.buffers.end(), plan.buffers.begin(), plan.buffers.end());
}

std::vector<DeviceTensor> on_device(const std::vector<Tensor>& tensors, SegmentRunner& runner) {
  std::vector<DeviceTensor> copies(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) copies[i] = runner.to_device(tensors[i], runner.own_queue());
  return copies;
}

// What a run reads back if it pads nothing.
std::vector<onnx::Answers> exact_answers(const Engine& engine, const std::vector<Tensor>& inputs,
                                         const InputShapes& shapes) {
  std::vector<onnx::Answers> all;
  SegmentRunner runner(engine, [&](const Segment&, std::span<const DeviceTensor>,
                                   const onnx::Answers& answers) { all.push_back(answers); });
  runner.limit_padding(Pads::nothing);
  runner.run(inputs, shapes);
  return all;
}

class SegmentedTimer final : public HostTimer {
 public:
  SegmentedTimer(const Engine& engine, const std::vector<RecordedRun::Part>& parts,
                 const std::vector<Tensor>& inputs, std::vector<Tensor> outputs)
      : runner_(engine),
        is_on_cpu_(engine.device_kind() == DeviceKind::cpu),
        parts_(parts),
        inputs_(inputs),
        shapes_(engine.signature().shapes_of(inputs)),
        outputs_(std::move(outputs)) {
    SegmentedTimer::time_call();
  }

  RunTiming time_call() override {
    Queue& queue = runner_.own_queue();
    const Stopwatch clock;
    const auto finished_at = [&] {
      queue.finish();
      return clock.milliseconds();
    };
    resident_ = on_device(inputs_, runner_);
    const double copied_in = finished_at();
    const std::vector<DeviceTensor> results = runner_.enqueue(resident_, shapes_, queue);
    const double enqueued = clock.milliseconds(), computed = finished_at();
    for (size_t port = 0; port < results.size(); ++port) {
      if (results[port].shape != outputs_[port].shape()) {
        fail(ErrorKind::bad_input, "an output has shape {} for these inputs, and not {} as it had before",
             to_string(results[port].shape), to_string(outputs_[port].shape()));
      }
      queue.copy(outputs_[port].bytes(), results[port].data.get(), results[port].byte_size());
    }
    const double end = finished_at();
    if (is_on_cpu_) return {.compute = computed, .latency = computed};
    return {copied_in, computed - copied_in, end - computed, enqueued - copied_in, end};
  }

  std::vector<double> time_steps(int runs) override {
    std::vector<double> milliseconds;
    for (const auto& [program, repeats, inputs] : parts_) {
      const auto timer = program->make_timer(inputs, allocate_outputs(program->plan()));
      for (const double once : timer->time_steps(runs)) milliseconds.push_back(once * repeats);
    }
    return milliseconds;
  }

 private:
  void compute() override {
    runner_.enqueue(resident_, shapes_, runner_.own_queue());
    runner_.own_queue().finish();
  }

  SegmentRunner runner_;
  bool is_on_cpu_;
  const std::vector<RecordedRun::Part>& parts_;
  const std::vector<Tensor>& inputs_;
  InputShapes shapes_;
  std::vector<Tensor> outputs_;
  std::vector<DeviceTensor> resident_;
};

}  // namespace

void add_segment(const ProgramSummary& segment, int repeats, ProgramSummary& whole) {
  whole.launches += segment.launches * repeats;
  whole.weight_bytes += segment.weight_bytes;
  whole.weight_bytes_prepared += segment.weight_bytes_prepared;
  whole.arena_bytes = std::max(whole.arena_bytes, segment.arena_bytes);
  whole.peak_live_bytes = std::max(whole.peak_live_bytes, segment.peak_live_bytes);
  whole.kernels_compiled += segment.kernels_compiled;
  whole.steps_tuned += segment.steps_tuned;
  whole.tactics.insert(whole.tactics.end(), segment.tactics.begin(), segment.tactics.end());
  for (const std::string& note : segment.notes) {
    if (std::ranges::count(whole.notes, note) == 0) whole.notes.push_back(note);
  }
}

RecordedRun::RecordedRun(const Engine& engine, std::vector<Tensor> inputs)
    : engine_(engine), inputs_(std::move(inputs)), shapes_(engine.signature().shapes_of(inputs_)) {
  // A model of one segment is not run here, which leaves its first call for a benchmark to time.
  const bool has_counts = engine.padded_call(shapes_, Draws::fixed, Pads::counts).has_value();
  if (const Segment first = has_counts ? Segment() : engine.first_segment(shapes_);
      first.wiring && first.wiring->is_last) {
    parts_ = {{first.program, 1, inputs_}};
    if (first.wiring->inputs.size() > inputs_.size()) parts_[0].inputs.push_back(onnx::fixed_random_key());
    plan_ = first.program->plan();
  } else {
    record_segments();
  }
  for (const Part& part : parts_) add_segment(part.program->summary(), part.repeats, summary_);
}

int64_t RecordedRun::segment_runs() const {
  int64_t runs = 0;
  for (const Part& part : parts_) runs += part.repeats;
  return runs;
}

std::vector<int> RecordedRun::step_repeats() const {
  std::vector<int> repeats;
  for (const Part& part : parts_)
    repeats.insert(repeats.end(), part.program->plan().steps.size(), part.repeats);
  return repeats;
}

void RecordedRun::record_segments() {
  int steps = 0;
  bool is_padded = false;
  SegmentRunner runner(engine_, [&](const Segment& segment, std::span<const DeviceTensor> inputs,
                                    const onnx::Answers& answers) {
    auto part = std::ranges::find(parts_, segment.program, &Part::program);
    if (segment.program && part == parts_.end()) {
      part = parts_.insert(part, {segment.program});
      for (const DeviceTensor& input : inputs)
        part->inputs.push_back(runner.to_host(input, runner.own_queue()));
      steps += static_cast<int>(segment.program->plan().steps.size());
    }
    if (segment.program) ++part->repeats;
    list_syncs(*segment.wiring, steps, syncs_);
    answers_.push_back(answers);
    is_padded = is_padded || segment.wiring->sizes;
  });
  runner.limit_padding(Pads::counts);
  const std::vector<DeviceTensor> outputs =
      runner.enqueue(on_device(inputs_, runner), shapes_, runner.own_queue());
  runner.own_queue().finish();
  if (is_padded) answers_ = exact_answers(engine_, inputs_, shapes_);

  plan_ = {.precision = engine_.precision(),
           .outputs = parts_.back().program->plan().outputs,
           .origins = graph().origins};
  for (size_t port = 0; port < outputs.size(); ++port) plan_.outputs[port].shape = outputs[port].shape;
  for (size_t port = 0; port < inputs_.size(); ++port)
    plan_.inputs.push_back(
        {engine_.signature().input_names()[port], inputs_[port].dtype(), inputs_[port].shape()});
  std::map<std::string, int> origins;
  for (int index = 0; index < std::ssize(plan_.origins); ++index)
    origins.emplace(plan_.origins[index].name, index);
  for (const Part& part : parts_) append_steps(part, origins, plan_);
}

Graph RecordedRun::graph() const {
  size_t next = 0;
  const auto replay = [&](const onnx::ImportedSegment& /*segment*/) { return answers_.at(next++); };
  Graph graph = onnx::whole_trace(engine_.source(), shapes_, replay, /*outputs_reads=*/true,
                                  {.recurrences = engine_.import_mode().recurrences});
  if (!plan_.origins.empty()) graph.origins = plan_.origins;
  return graph;
}

std::unique_ptr<Timer> RecordedRun::make_timer(std::vector<Tensor> outputs) const {
  if (syncs_.empty()) return parts_[0].program->make_timer(parts_[0].inputs, std::move(outputs));
  return std::make_unique<SegmentedTimer>(engine_, parts_, inputs_, std::move(outputs));
}

}  // namespace outpace
