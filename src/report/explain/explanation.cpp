#include "report/explain/explanation.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "engine/execution_context.h"
#include "measure/recorded_run.h"
#include "measure/state_calls.h"
#include "passes/fold.h"
#include "report/explain/findings.h"

namespace outpace {
namespace {

std::vector<RewriteCount> count_rewrites(const std::vector<RewriteNote>& notes) {
  std::map<std::string, int> counts;
  for (const RewriteNote& note : notes) {
    if (note.declined.empty()) ++counts[note.rule];
  }
  auto rewrites = transformed(counts, [](const auto& rule) { return RewriteCount{rule.first, rule.second}; });
  std::ranges::stable_sort(rewrites, std::greater(), &RewriteCount::count);
  return rewrites;
}

bool has_float64(const onnx::SourceGraph& graph) {
  const onnx::ElementType wide = onnx::element_type_of(DType::f64);
  const auto casts = [&](const onnx::SourceNode& node) {
    const auto to = node.attributes.find("to");
    const int64_t* type = to == node.attributes.end() ? nullptr : std::get_if<int64_t>(&to->second);
    return type != nullptr && *type == static_cast<int64_t>(wide);
  };
  return std::ranges::count(graph.inputs, wide, &onnx::ValueInfo::type) > 0 ||
         std::ranges::any_of(graph.nodes, casts);
}

std::string subject_of(const Finding& finding, const std::vector<TimedStep>& steps) {
  const std::map<std::string_view, const char*> subjects = {{"avoidable_traffic", "avoidable traffic"},
                                                            {"switched_off", "a disabled optimization"},
                                                            {"kept_float32", "nodes kept in float32"},
                                                            {"custom_operator", "a custom operator"},
                                                            {"near_fusion", "a missed fusion"},
                                                            {"layout_copy", "layout copies"},
                                                            {"channels", "idle tensor cores"},
                                                            {"float32", "float32 tensors"},
                                                            {"float64", "float64 arithmetic"},
                                                            {"launches", "launches"},
                                                            {"loop", "a loop"},
                                                            {"cuts", "cuts"},
                                                            {"planning", "planning for new sizes"},
                                                            {"copies", "copies to and from the device"},
                                                            {"unstable", "unstable timing"},
                                                            {"foldable", "nodes that simplify removes"},
                                                            {"reformat", "reformats"}};
  const auto found = subjects.find(finding.kind);
  return found != subjects.end() ? found->second : steps[finding.steps.at(0)].op + " nodes";
}

// Other work on the device only ever adds time, so an unstable measurement is repeated and the least times
// count.
Benchmark steadiest_of(const std::function<Benchmark()>& measure, const DeviceLimits& limits,
                       int64_t segment_runs) {
  constexpr int kAttempts = 3;
  Benchmark best = measure();
  for (int attempt = 1; attempt < kAttempts && unstable_ms(best, limits, segment_runs) > 0; ++attempt) {
    Benchmark other = measure();
    if (other.compute.median < best.compute.median) std::swap(best, other);
    for (size_t step = 0; step < best.steps.size(); ++step)
      best.steps[step].microseconds =
          std::min(best.steps[step].microseconds, other.steps.at(step).microseconds);
  }
  return best;
}

// The graph as written, with only its constants folded, and without tuning.
UnoptimizedRun time_unoptimized(const Graph& imported, const Engine& engine,
                                const std::vector<Tensor>& inputs, double seconds) {
  constexpr double kFewestRuns = 3, kMostRuns = 200;
  const Backend& backend = engine.backend();
  const std::vector<std::string> names = optimization_names();
  const std::set<std::string> disabled(names.begin(), names.end());
  const auto program = backend.build(
      plan_for(passes::fold_constants(imported), target_of(backend, engine.precision()), disabled),
      {.tune = false, .cache = engine.options().cache});
  const auto timer = program->make_timer(inputs, allocate_outputs(program->plan()));
  const double first_ms = std::max(timer->time_call().compute, 1e-6);
  const auto runs = static_cast<int>(std::clamp(seconds * 1e3 / first_ms, kFewestRuns, kMostRuns));
  return {distribution_of(timer->time_compute(runs)).median, static_cast<int>(program->plan().steps.size())};
}

}  // namespace

std::string rounded(double value) {
  const int digits = value == 0 ? 0 : 2 - static_cast<int>(std::floor(std::log10(std::abs(value))));
  return fmt::format("{:.{}f}", value, std::clamp(digits, 0, 6));
}

std::string Explanation::verdict() const {
  double least_ms = 0;
  for (const TimedStep& step : steps) least_ms += std::min(step.ms, step.limit_ms);
  const std::string time =
      fmt::format("A run takes {} ms in {}, and their work needs at least {} ms.", rounded(ms),
                  counted(steps.size(), benchmark ? "step" : "layer"), rounded(least_ms));
  const std::string theirs =
      against ? fmt::format(" {} takes {} ms.", against->framework, rounded(against->framework_ms)) : "";
  if (findings.empty()) return time + theirs + " Nothing stands out.";
  return fmt::format("{}{} Most at stake: {} ms in {}.", time, theirs, rounded(findings[0].ms),
                     subject_of(findings[0], steps));
}

Explanation explain_engine(const std::string& name, const BuiltEngine& built,
                           const std::vector<NamedTensor>& inputs, const ExplainOptions& options) {
  constexpr double kUnoptimizedShare = 0.2;
  constexpr int kMostUnrolledNodes = 20'000;
  const Engine& engine = *built.engine;
  const std::vector<Tensor> bound = engine.signature().bind(inputs);
  const RecordedRun run(engine, bound);
  const Graph imported = run.graph();
  const DeviceLimits limits = engine.backend().limits(engine.precision());
  const auto measure = [&] {
    return run_benchmark(name, built, inputs, {}, {.seconds = options.seconds, .steps = true});
  };
  Benchmark benchmark = steadiest_of(measure, limits, run.segment_runs());
  benchmark.traffic = options.traffic;
  benchmark.has_generated_inputs = options.has_generated_inputs;
  Explanation result{.model = name,
                     .device = benchmark.device,
                     .precision = benchmark.precision,
                     .ms = benchmark.compute.median,
                     .limits = limits,
                     .has_tensor_cores = engine.backend().has_tensor_cores(),
                     .nodes = model_nodes(engine.source(), imported),
                     .benchmark = benchmark};
  result.steps = planned_steps(run.plan(), result.nodes, result.limits, result.has_tensor_cores);
  result.serial_ms = set_times(result.steps, benchmark.steps, result.ms);

  Compilation compilation{imported,
                          run.plan(),
                          target_of(engine.backend(), engine.precision(), engine.options().float32),
                          engine.options().disabled,
                          {},
                          run.segment_runs(),
                          has_usual_caches(engine),
                          has_float64(engine.source().graph),
                          run.step_repeats()};
  optimize_for(imported, compilation.target, compilation.disabled, &compilation.notes);
  result.rewrites = count_rewrites(compilation.notes);
  if (options.against)
    result.against = side_by_side(*options.against, engine.source(), result.nodes, result.steps);
  if (options.has_generated_inputs && !std::ranges::all_of(benchmark.syncs, &HostSync::is_for_a_chunk)) {
    result.notes.emplace_back(
        "this model's work depends on its data, and the inputs are generated. Give real ones with --input.");
  }
  result.findings = find_in_plan(result, compilation);
  if (!options.time_unoptimized) return result;
  if (!benchmark.syncs.empty() && imported.size() > kMostUnrolledNodes) {
    result.notes.emplace_back(
        "the unoptimized graph was not timed, because its loops are too long to unroll");
    return result;
  }
  try {
    result.unoptimized = time_unoptimized(imported, engine, bound, options.seconds * kUnoptimizedShare);
  } catch (const Error& error) {
    // It needs more memory than the engine, and the rest of the report stands without it.
    result.notes.push_back(fmt::format("the unoptimized graph was not timed: {}", error.what()));
  }
  return result;
}

}  // namespace outpace
