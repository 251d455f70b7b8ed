#include "engine/chained_program.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/execution_context.h"
#include "engine/outline.h"
#include "onnx/import/importer.h"
#include "onnx/import/trace_with_reads.h"

namespace outpace {
namespace {

struct Link {
  std::string key;
  std::shared_ptr<const Program> program;
  int repeats = 0;
};

// What one run went through.
struct Recording {
  std::vector<Link> links;  // in the order of their first runs
  std::vector<Cut> cuts;
  std::vector<onnx::Answers> answers;
  std::vector<Tensor> outputs;
};

Recording record(const Engine& engine, const std::vector<Tensor>& inputs) {
  Recording recording;
  int steps = 0;
  const auto observe = [&](const Stage& stage, const std::shared_ptr<const Program>& program,
                           std::span<const DeviceTensor> /*inputs*/, const onnx::Answers& answers) {
    auto link = std::ranges::find(recording.links, stage.key, &Link::key);
    if (program && link == recording.links.end()) {
      link = recording.links.insert(link, {stage.key, program});
      steps += static_cast<int>(program->plan().steps.size());
    }
    if (program) ++link->repeats;
    list_cuts(stage.wiring, steps, recording.cuts);
    recording.answers.push_back(answers);
  };
  recording.outputs = SegmentRunner(engine, observe).run(inputs);
  return recording;
}

Graph graph_of(const Engine& engine, const std::vector<Tensor>& inputs, const Recording& recording) {
  size_t next = 0;
  return onnx::whole_trace_with_reads(
      engine.source(), engine.signature().shapes_of(inputs),
      [&](const onnx::Segment& /*segment*/) { return recording.answers.at(next++); });
}

void renumber_buffers(Step& step, BufferId first) {
  for (View& view : step.operands) view.buffer += first;
  for (View& view : step.results) view.buffer += first;
  for (BufferId& buffer : step.reads) buffer += first;
  for (BufferId& buffer : step.writes) buffer += first;
  for (Instruction& instruction : step.region.code) {
    if (instruction.buffer >= 0) instruction.buffer += first;
  }
}

void append_steps(const Link& link, const std::map<std::string, int>& origins, Plan& whole) {
  const Plan& plan = link.program->plan();
  for (Step step : plan.steps) {
    renumber_buffers(step, static_cast<BufferId>(whole.buffers.size()));
    for (int& origin : step.origins) origin = origins.at(plan.origins[origin].name);
    std::ranges::sort(step.origins);
    step.flops *= link.repeats;
    step.bytes *= link.repeats;
    whole.steps.push_back(std::move(step));
  }
  whole.buffers.insert(whole.buffers.end(), plan.buffers.begin(), plan.buffers.end());
}

class ChainedContext final : public Context {
 public:
  ChainedContext(const Engine& engine, const std::vector<Link>& links)
      : engine_(engine), links_(links), runner_(engine) {}

  RunTiming run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) override {
    inputs_ = inputs;
    outputs_ = outputs;
    Queue& queue = runner_.own_queue();
    const Stopwatch stopwatch;
    const auto finished_at = [&] {
      queue.finish();
      return stopwatch.seconds() * 1e3;
    };
    on_device_.clear();
    for (const Tensor& input : inputs) on_device_.push_back(runner_.to_device(input, queue));
    const double copied_in = finished_at();
    const std::vector<DeviceTensor> results = runner_.enqueue(on_device_, queue);
    const double enqueued = stopwatch.seconds() * 1e3, computed = finished_at();
    for (size_t port = 0; port < results.size(); ++port) {
      check_shape(results[port].shape, outputs[port].shape());
      queue.copy(outputs[port].bytes(), results[port].data.get(), results[port].byte_size());
    }
    const double end = finished_at();
    if (engine_.device_kind() == DeviceKind::cpu) return {.compute = computed, .latency = computed};
    return {copied_in, computed - copied_in, end - computed, enqueued - copied_in, end};
  }

  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
               Queue& queue) override {
    runner_.enqueue({inputs.begin(), inputs.end()}, queue, [&](int port, const TensorInfo& output) {
      check_shape(output.shape, outputs[port].shape);
      return outputs[port].data;
    });
  }

  // By the host's clock, because the host takes part in a run.
  std::vector<double> time_compute(int runs) override {
    std::vector<double> samples(runs);
    for (double& sample : samples) {
      const Stopwatch stopwatch;
      runner_.enqueue(on_device_, runner_.own_queue());
      runner_.own_queue().finish();
      sample = stopwatch.seconds() * 1e3;
    }
    return samples;
  }

  double time_pipeline(int runs) override {
    double milliseconds = 0;
    for (int done = 0; done < runs; ++done) milliseconds += run(inputs_, outputs_).latency;
    return milliseconds / 1e3;
  }

  std::vector<double> time_steps(int runs) override {
    const std::map<std::string, std::vector<Tensor>> inputs = first_inputs_of_links();
    std::vector<double> milliseconds;
    for (const Link& link : links_) {
      const std::unique_ptr<Context> context = link.program->make_context();
      const std::vector<Tensor> outputs = allocate_outputs(link.program->plan());
      context->run(inputs.at(link.key), outputs);
      for (const double once : context->time_steps(runs)) milliseconds.push_back(once * link.repeats);
    }
    return milliseconds;
  }

 private:
  static void check_shape(const Shape& actual, const Shape& planned) {
    if (actual == planned) return;
    fail(ErrorKind::bad_input, "an output has shape {} for these inputs, and not {} as it had before",
         to_string(actual), to_string(planned));
  }

  std::map<std::string, std::vector<Tensor>> first_inputs_of_links() {
    std::map<std::string, std::vector<Tensor>> first;
    Queue& queue = runner_.own_queue();
    const auto observe = [&](const Stage& stage, const std::shared_ptr<const Program>& /*program*/,
                             std::span<const DeviceTensor> inputs, const onnx::Answers& /*answers*/) {
      const auto [entry, is_new] = first.try_emplace(stage.key);
      if (!is_new) return;
      for (const DeviceTensor& input : inputs) entry->second.push_back(runner_.to_host(input, queue));
      queue.finish();
    };
    SegmentRunner observed(engine_, observe);
    observed.enqueue(on_device_, queue);
    queue.finish();
    return first;
  }

  const Engine& engine_;
  const std::vector<Link>& links_;
  SegmentRunner runner_;
  std::vector<Tensor> inputs_, outputs_;
  std::vector<DeviceTensor> on_device_;
};

class ChainedProgram final : public Program {
 public:
  ChainedProgram(const Engine& engine, const std::vector<Tensor>& inputs) : engine_(engine) {
    Recording recording = record(engine, inputs);
    plan_ = {.precision = engine.precision(), .origins = graph_of(engine, inputs, recording).origins};
    for (size_t port = 0; port < inputs.size(); ++port)
      plan_.inputs.push_back(
          {engine.signature().input_names()[port], inputs[port].dtype(), inputs[port].shape()});
    for (const Tensor& output : recording.outputs)
      plan_.outputs.push_back(
          {engine.source().graph.outputs[plan_.outputs.size()].name, output.dtype(), output.shape()});

    std::map<std::string, int> origins;
    for (int index = 0; index < std::ssize(plan_.origins); ++index)
      origins.emplace(plan_.origins[index].name, index);
    links_ = std::move(recording.links);
    summary_.cuts = std::move(recording.cuts);
    for (const Link& link : links_) {
      append_steps(link, origins, plan_);
      add_segment(link.program->summary(), link.repeats, summary_);
    }
  }

  const Plan& plan() const override { return plan_; }
  const ProgramSummary& summary() const override { return summary_; }
  std::unique_ptr<Context> make_context_in(Workspace& /*workspace*/) const override {
    return std::make_unique<ChainedContext>(engine_, links_);
  }
  std::string seal() const override { return ""; }  // the engine seals each segment by itself

 private:
  const Engine& engine_;
  std::vector<Link> links_;
  Plan plan_;
  ProgramSummary summary_;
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

std::shared_ptr<const Program> program_for_inputs(const Engine& engine, const std::vector<Tensor>& inputs) {
  if (auto program = engine.program_unless_cut(engine.signature().shapes_of(inputs))) return program;
  return std::make_shared<ChainedProgram>(engine, inputs);
}

Graph graph_for_inputs(const Engine& engine, const std::vector<Tensor>& inputs) {
  const InputShapes shapes = engine.signature().shapes_of(inputs);
  if (engine.program_unless_cut(shapes)) return onnx::import_model(engine.source(), shapes);
  return graph_of(engine, inputs, record(engine, inputs));
}

}  // namespace outpace
