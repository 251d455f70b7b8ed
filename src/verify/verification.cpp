#include "verify/verification.h"

#include <algorithm>
#include <filesystem>

#include "base/failure.h"
#include "base/printable.h"
#include "base/ranges.h"
#include "build/quantization_noise.h"
#include "build/sample_inputs.h"
#include "engine/execution_context.h"
#include "engine/initializers.h"
#include "verify/baseline.h"
#include "verify/test_folder.h"

namespace outpace {
namespace {

Verification begin_verification(const std::string& name, const BuiltEngine& built) {
  const Engine& engine = *built.engine;
  return {name, engine.backend().device_name(), engine.precision_name(), built.notes};
}

// Quantization noise takes two more builds to measure, so that is left to outputs that miss the usual limit.
Tolerance tolerance_for(const Engine& engine, const Sample& inputs, const std::vector<NamedTensor>& actual,
                        const std::vector<Tensor>& expected, std::optional<double> fixed) {
  Tolerance tolerance = {engine.precision(), fixed};
  if (!fixed && !all_passed(check_outputs(actual, expected, tolerance)))
    tolerance.noise = quantization_noise(engine.source(), trial_options(engine, {inputs}), {inputs});
  return tolerance;
}

void diagnose_first_failure(const std::shared_ptr<const Engine>& engine, const Sample& inputs,
                            const std::vector<Tensor>& expected, const Tolerance& tolerance,
                            Verification& result) {
  if (result.diagnosis || all_passed(result.data_sets.back().outputs)) return;
  if (!engine->signature().bind_overrides(inputs).empty()) {
    result.notes.emplace_back("the cause was not searched for, because the inputs override initializers.");
    return;
  }
  try {
    result.diagnosis = diagnose(engine, inputs, expected, tolerance);
  } catch (const Error& error) {
    result.notes.push_back(fmt::format("the search for the cause stopped: {}", in_one_line(error)));
  }
}

// Fills `result` as it goes, so that a failure keeps what came before it.
void verify_folder(const std::string& folder, const EngineOptions& options, std::optional<double> tolerance,
                   OnFailure on_failure, Verification& result) {
  ModelFile model = read_model_file(folder);
  const std::vector<std::string> paths = data_sets_in(folder);
  if (paths.empty()) {
    fail(ErrorKind::bad_input,
         "{} has no test_data_set_K folder. To verify on generated inputs, name its model.onnx instead.",
         folder);
  }
  const std::vector<Sample> samples =
      transformed(paths, [&](const std::string& path) { return read_data_set(path, model.source).inputs; });
  const EngineOptions declared = declaring_shapes_of(samples.front(), model, options);
  const BuiltEngine built = build_engine(std::move(model), declared, samples);
  const auto& engine = built.engine;
  result = begin_verification(folder, built);
  ExecutionContext context(engine, OnFault::fail, Draws::fixed);
  for (const std::string& path : paths) {
    const DataSet data = read_data_set(path, engine->source());
    const std::vector<NamedTensor> actual = context.run(data.inputs);
    const Tolerance limits =
        tolerance_for(*engine, data.inputs, actual, data.outputs, limit_against_data(*engine, tolerance));
    result.data_sets.push_back({data.name, "", check_outputs(actual, data.outputs, limits)});
    if (on_failure == OnFailure::diagnose)
      diagnose_first_failure(engine, data.inputs, data.outputs, limits, result);
  }
}

Verification verify_on_samples(const std::string& path, const EngineOptions& options,
                               std::optional<double> tolerance, OnFailure on_failure) {
  constexpr size_t kMostSamples = 8;
  ModelFile model = read_model_file(path);
  std::vector<Sample> samples = options.read_samples(model.source);
  samples.resize(std::min(samples.size(), kMostSamples));
  require_overrides(model.source, samples.front());
  const EngineOptions declared = declaring_shapes_of(samples.front(), model, options);
  return verify_engine(path, build_engine(std::move(model), declared, samples), tolerance, on_failure,
                       samples);
}

}  // namespace

bool Verification::passed() const {
  return !error &&
         std::ranges::all_of(data_sets, [](const DataSetCheck& check) { return all_passed(check.outputs); });
}

Verification verify_engine(const std::string& name, const BuiltEngine& built, std::optional<double> tolerance,
                           OnFailure on_failure, std::vector<Sample> samples) {
  const auto& engine = built.engine;
  Verification result = begin_verification(name, built);
  const bool is_generated = samples.empty();
  if (is_generated) {
    std::vector<InputShapes> shape_sets = engine->options().shapes;
    if (shape_sets.empty()) shape_sets.push_back(engine->default_shapes());
    for (const InputShapes& shapes : shape_sets)
      samples.push_back(sample_inputs(onnx::import_until_read(engine->source(), shapes)));
  }
  ExecutionContext context(engine, is_generated ? OnFault::ignore : OnFault::fail, Draws::fixed);
  for (const Sample& inputs : samples) {
    const std::vector<Tensor> bound = engine->signature().bind(inputs);
    const Baseline baseline = compute_baseline(engine->source(), bound, *engine);
    const std::vector<NamedTensor> actual = context.run(inputs);
    const Tolerance limits = tolerance_for(*engine, inputs, actual, baseline.outputs, tolerance);
    result.data_sets.push_back({(is_generated ? "generated " : "given ") + shapes_text(inputs),
                                baseline.computed_by, check_outputs(actual, baseline.outputs, limits)});
    if (on_failure == OnFailure::diagnose)
      diagnose_first_failure(engine, inputs, baseline.outputs, limits, result);
  }
  return result;
}

Verification verify_path(const std::string& path, const EngineOptions& options,
                         std::optional<double> tolerance, OnFailure on_failure) {
  Verification result{.model = path};
  try {
    if (options.read_samples) return verify_on_samples(path, options, tolerance, on_failure);
    std::error_code unreadable;
    if (!std::filesystem::is_directory(path, unreadable)) {
      return verify_engine(path, build_engine(read_model_file(path), options), tolerance, on_failure);
    }
    verify_folder(path, options, tolerance, on_failure, result);
  } catch (const std::exception& exception) {
    result.error = as_error(exception);
  }
  return result;
}

}  // namespace outpace
