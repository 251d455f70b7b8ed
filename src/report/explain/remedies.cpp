#include "report/explain/remedies.h"

#include <algorithm>

#include "base/compare.h"
#include "base/printable.h"
#include "base/stopwatch.h"
#include "build/probes.h"
#include "build/trials.h"
#include "engine/port_formats.h"
#include "measure/paired_times.h"
#include "measure/state_calls.h"
#include "report/explain/build_command.h"
#include "simplify/simplify.h"

namespace outpace {
namespace {

using Words = std::vector<std::string>;

TimeRuns timing(std::function<void()> call) {
  return [call = std::move(call)](int runs) {
    std::vector<double> times(runs);
    for (double& time : times) time = milliseconds_of(call);
    return times;
  };
}

// Of the positions of the largest scores along `axis`, the share that `labels` has otherwise.
double share_of_other_labels(const Tensor& labels, const Tensor& scores, int axis) {
  const Shape& shape = scores.shape();
  const int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
  double other = 0;
  for (int64_t i = 0; i < labels.size(); ++i) {
    const auto score = [&](int64_t label) {
      return scores.real_at((i / inner * shape[axis] + label) * inner + i % inner);
    };
    bool is_beaten = false;
    for (int64_t label = 0; label < shape[axis]; ++label)
      is_beaten |= score(label) > score(labels.get(i).integer);
    other += is_beaten ? 1 : 0;
  }
  return other / static_cast<double>(labels.size());
}

class RemedyTrials {
 public:
  RemedyTrials(const Invocation& invocation, const BuiltEngine& built, const Sample& inputs,
               const Benchmark& benchmark, double seconds)
      : invocation_(invocation),
        engine_(*built.engine),
        inputs_(inputs),
        benchmark_(benchmark),
        seconds_(seconds),
        context_(built.engine, OnFault::ignore, Draws::fixed),
        outputs_(context_.run(inputs)) {
    options_ = engine_.options();
    options_.float32.promoted.clear();
    if (!engine_.signature().is_dynamic()) options_.shapes.clear();
  }

  std::vector<TriedRemedy> run() && {
    try_precisions();
    // An engine file keeps its switches and pins, and is not for `simplify`.
    if (!invocation_.is_engine_file) {
      try_switches();
      try_argmax();
    }
    try_narrow_ports();
    try_state();
    try_range();
    std::ranges::stable_sort(tried_, std::greater(), &TriedRemedy::gain_ms);
    return std::move(tried_);
  }

 private:
  std::string build_command(const std::string& model, const EngineOptions& options,
                            const Words& more = {}) const {
    Words words = {"outpace", "build", model, "-o", "faster.engine"};
    for (const Words& some : {arguments_for(options), invocation_.further_arguments, more})
      words.insert(words.end(), some.begin(), some.end());
    if (options.quantization && !invocation_.samples_folder.empty())
      words.insert(words.end(), {"--samples", invocation_.samples_folder});
    return shell_line(words);
  }

  // One remedy's failure leaves the others to be tried.
  void attempt(TriedRemedy remedy, const std::function<void(TriedRemedy&)>& measure) {
    if (const Progress& progress = options_.progress) progress("trying " + remedy.kind, 0, 1);
    try {
      measure(remedy);
    } catch (const Error& error) {
      remedy.problem = in_one_line(error);
    }
    tried_.push_back(std::move(remedy));
  }

  void time_beside_engine(TriedRemedy& remedy, const std::function<void()>& call) {
    constexpr double kLeastGain = 0.03;
    const PairedTimes times =
        time_in_alternation(timing([&] { context_.run(inputs_); }), timing(call), seconds_);
    remedy.before_ms = times.a_ms;
    remedy.after_ms = times.a_ms * times.ratio;
    remedy.helps = !times.is_noise() && times.ratio < 1 - kLeastGain;
  }

  double error_of(const std::vector<NamedTensor>& outputs) const {
    double largest = 0;
    for (const NamedTensor& output : outputs) {
      const auto before = std::ranges::find(outputs_, output.name, &NamedTensor::name);
      largest = std::max(largest, difference(output.tensor, before->tensor).relative_l2);
    }
    return largest;
  }

  // Returns the variant's outputs.
  std::vector<NamedTensor> measure_variant(TriedRemedy& remedy, ModelFile model,
                                           const EngineOptions& options) {
    const Signature signature(model.source);
    const std::vector<Tensor> bound = signature.bind(inputs_);
    Sample inputs = signature.bind_overrides(inputs_);
    for (size_t port = 0; port < bound.size(); ++port)
      inputs.push_back({signature.input_names()[port], bound[port]});
    ExecutionContext context(build_engine(std::move(model), options, {inputs}).engine, OnFault::ignore,
                             Draws::fixed);
    std::vector<NamedTensor> outputs = context.run(inputs);
    time_beside_engine(remedy, [&] { context.run(inputs); });
    return outputs;
  }

  void try_options(std::string kind, std::string change, const EngineOptions& options) {
    attempt({std::move(kind), std::move(change), build_command(invocation_.model, options)},
            [&](TriedRemedy& remedy) {
              remedy.error = error_of(measure_variant(remedy, {engine_.source()}, options));
            });
  }

  bool has_precision(Precision precision) const {
    try {
      engine_.backend().plan_options(precision);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void try_precisions() {
    if (options_.quantization) return;
    const bool is_on_cpu = engine_.device_kind() == DeviceKind::cpu;
    const bool is_wide = engine_.precision() == Precision::fp32 || engine_.precision() == Precision::tf32;
    Words names;
    const Precision narrow = is_on_cpu ? Precision::bf16 : Precision::fp16;
    if (is_wide && has_precision(narrow)) names.emplace_back(name_of(narrow));
    if (options_.read_samples && !quantizes(engine_.source())) names.emplace_back("int8");
    for (const std::string& name : names) {
      EngineOptions options = options_;
      options.precision.reset();
      set_precision(name, options);
      try_options("precision", "Compute in " + name, options);
    }
  }

  void try_switches() {
    EngineOptions enabled = options_, unpinned = options_;
    enabled.disabled.clear();
    unpinned.float32 = {};
    if (!options_.disabled.empty()) try_options("optimizations", "Switch all optimizations on", enabled);
    if (!options_.float32.pinned.empty() && engine_.precision() != Precision::fp32)
      try_options("pins", "Pin no nodes to float32", unpinned);
  }

  // Scores for each pixel have their classes on the second axis, and those for each token on the last.
  void try_argmax() {
    constexpr int64_t kLeastBytes = 64 << 10;
    const NamedTensor* scores = nullptr;
    for (const NamedTensor& output : outputs_) {
      if (is_float(output.tensor.dtype()) && output.tensor.shape().size() >= 3 &&
          !output.name.starts_with("present") &&
          output.tensor.byte_size() >= (scores != nullptr ? scores->tensor.byte_size() : kLeastBytes))
        scores = &output;
    }
    if (scores == nullptr) return;
    const int axis = scores->tensor.shape().size() == 3 ? 2 : 1;
    if (scores->tensor.shape()[axis] == 1) return;
    const Words simplify = {"outpace",
                            "simplify",
                            invocation_.model,
                            "-o",
                            "labels.onnx",
                            "--argmax",
                            fmt::format("{}:{}", scores->name, axis)};
    attempt(
        {"argmax", fmt::format("If only the best class in '{}' is needed, append an ArgMax", scores->name),
         shell_line(simplify) + " && " + build_command("labels.onnx", options_)},
        [&](TriedRemedy& remedy) {
          const auto outputs =
              measure_variant(remedy, {onnx::append_argmax(engine_.source(), scores->name, axis)}, options_);
          remedy.error = share_of_other_labels(
              std::ranges::find(outputs, scores->name, &NamedTensor::name)->tensor, scores->tensor, axis);
        });
  }

  // Narrower ports save copies, and a 16-bit engine's conversions.
  void try_narrow_ports() {
    constexpr double kLeastShare = 0.05;
    const auto has_floats = [](const std::vector<onnx::ValueInfo>& ports) {
      return std::ranges::count(ports, onnx::element_type_of(DType::f32), &onnx::ValueInfo::type) > 0;
    };
    if (benchmark_.copy_in.median + benchmark_.copy_out.median < kLeastShare * benchmark_.latency.median)
      return;
    const std::string type = engine_.precision() == Precision::bf16 ? "bfloat16" : "float16";
    PortFormats formats;
    Words more;
    if (has_floats(engine_.signature().inputs())) formats.inputs[""] = type, more = {"--input-format", type};
    if (has_floats(engine_.source().graph.outputs))
      formats.outputs[""] = type, more.insert(more.end(), {"--output-format", type});
    if (more.empty()) return;
    attempt({"ports", "Take and give floats as " + type, build_command(invocation_.model, options_, more)},
            [&](TriedRemedy& remedy) {
              ModelFile model{engine_.source()};
              apply_formats(model, formats);
              remedy.error = error_of(measure_variant(remedy, std::move(model), options_));
            });
  }

  void try_state() {
    if (!has_usual_caches(engine_)) return;
    attempt({"state", "Keep the caches on the device, as a state",
             "state = engine.state()  # in Python, then call `state` without them"},
            [&](TriedRemedy& remedy) {
              EngineOptions options = engine_.options();
              options.shapes.clear();
              StateCalls calls(std::make_shared<const Engine>(ModelFile{engine_.source()}, options),
                               engine_.signature().bind(inputs_));
              remedy.error = error_of(calls.first_outputs());
              time_beside_engine(remedy, [&] { calls.call(); });
            });
  }

  // The times are means over the samples, each met for the first time.
  void try_range() {
    const std::optional<Traffic>& traffic = benchmark_.traffic;
    if (!traffic || traffic->first_meetings == 0 || !options_.ranges.empty() || !options_.read_samples)
      return;
    const std::vector<Sample> samples = options_.read_samples(engine_.source());
    const Signature& signature = engine_.signature();
    const InputShapes first = signature.shapes_of(signature.bind(samples.front()));
    ShapeRange range{first, first};
    for (const Sample& sample : samples) {
      for (const auto& [name, shape] : signature.shapes_of(signature.bind(sample))) {
        for (size_t axis = 0; axis < std::min(shape.size(), first.at(name).size()); ++axis) {
          range.lowest[name][axis] = std::min(range.lowest[name][axis], shape[axis]);
          range.highest[name][axis] = std::max(range.highest[name][axis], shape[axis]);
        }
      }
    }
    if (range.lowest == range.highest) return;
    EngineOptions options = options_;
    options.shapes.clear();
    options.ranges = {range};
    attempt({"range", "Build ahead for the samples' sizes", build_command(invocation_.model, options)},
            [&](TriedRemedy& remedy) {
              const BuiltEngine built = build_engine({engine_.source()}, options, {inputs_});
              auto next = samples.begin();
              const Traffic ahead = time_traffic(built.engine, "", [&] {
                return next == samples.end() ? std::nullopt : std::optional(*next++);
              });
              remedy.before_ms = traffic->latency.mean;
              remedy.after_ms = ahead.latency.mean;
              remedy.helps = ahead.first_meetings < traffic->first_meetings && remedy.gain_ms() > 0;
              remedy.error = error_of(run_samples(built.engine, {inputs_}));
            });
  }

  const Invocation& invocation_;
  const Engine& engine_;
  const Sample& inputs_;
  const Benchmark& benchmark_;
  double seconds_;
  ExecutionContext context_;
  std::vector<NamedTensor> outputs_;
  EngineOptions options_;  // without what a build finds by itself
  std::vector<TriedRemedy> tried_;
};

}  // namespace

std::vector<TriedRemedy> try_remedies(const Invocation& invocation, const BuiltEngine& built,
                                      const Sample& inputs, const Benchmark& benchmark, double seconds) {
  return RemedyTrials(invocation, built, inputs, benchmark, seconds).run();
}

}  // namespace outpace
