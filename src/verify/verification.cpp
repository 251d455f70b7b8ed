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

// An ill-conditioned model passes if its steps do, and rounding explains how far its outputs are off.
bool excuse(const Diagnosis& diagnosis, std::vector<OutputCheck>& outputs) {
  std::vector<OutputCheck> excused = outputs;
  for (OutputCheck& check : excused) {
    if (check.passed()) continue;
    const auto limit = diagnosis.excused.find(check.name);
    if (limit == diagnosis.excused.end() || !is_float(check.dtype) || check.relative_l2_error > limit->second)
      return false;
    check.tolerance = limit->second;
    check.problem.clear();
  }
  outputs = std::move(excused);
  return true;
}

// Adds a data set, and diagnoses the first that fails.
void judge(const std::shared_ptr<const Engine>& engine, const std::string& name, const Sample& inputs,
           const std::vector<NamedTensor>& actual, const Baseline& expected, const VerifyOptions& verifying,
           Verification& result) {
  const Tolerance tolerance = tolerance_for(*engine, inputs, actual, expected.outputs, verifying.tolerance);
  DataSetCheck& check = result.data_sets.emplace_back(
      DataSetCheck{name, expected.computed_by, check_outputs(actual, expected.outputs, tolerance)});
  if (verifying.oracle == Oracle::onnxruntime && result.data_sets.size() == 1)
    check.tensors = check_every_tensor(verifying.oracle, *engine, inputs, tolerance);
  if (!verifying.diagnoses || result.diagnosis || all_passed(check.outputs)) return;
  if (!engine->signature().bind_overrides(inputs).empty()) {
    result.notes.emplace_back("the cause was not searched for, because the inputs override initializers.");
    return;
  }
  try {
    Diagnosis diagnosis = diagnose(engine, inputs, expected.outputs, tolerance, verifying.oracle);
    if (!verifying.tolerance && excuse(diagnosis, check.outputs)) {
      result.notes.push_back(fmt::format("the limit is raised for {}. {}", name, diagnosis.text));
    } else {
      result.diagnosis = std::move(diagnosis);
    }
  } catch (const Error& error) {
    result.notes.push_back(fmt::format("the search for the cause stopped: {}", in_one_line(error)));
  }
}

// Fills `result` as it goes, so that a failure keeps what came before it.
void verify_folder(const std::string& folder, const EngineOptions& options, VerifyOptions verifying,
                   Verification& result) {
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
  const bool is_against_files = verifying.oracle == Oracle::unoptimized;
  if (is_against_files) verifying.tolerance = limit_against_data(*engine, verifying.tolerance);
  ExecutionContext context(engine, OnFault::fail, Draws::fixed);
  for (const std::string& path : paths) {
    const DataSet data = read_data_set(path, engine->source());
    const Baseline expected = is_against_files
                                  ? Baseline{"", data.outputs}
                                  : ask(verifying.oracle, engine->source(), data.inputs, *engine);
    judge(engine, data.name, data.inputs, context.run(data.inputs), expected, verifying, result);
  }
}

Verification verify_on_samples(const std::string& path, const EngineOptions& options,
                               const VerifyOptions& verifying) {
  constexpr size_t kMostSamples = 8;
  ModelFile model = read_model_file(path);
  std::vector<Sample> samples = options.read_samples(model.source);
  samples.resize(std::min(samples.size(), kMostSamples));
  require_overrides(model.source, samples.front());
  const EngineOptions declared = declaring_shapes_of(samples.front(), model, options);
  return verify_engine(path, build_engine(std::move(model), declared, samples), verifying, samples);
}

}  // namespace

bool Verification::passed() const {
  return !error &&
         std::ranges::all_of(data_sets, [](const DataSetCheck& check) { return all_passed(check.outputs); });
}

Verification verify_engine(const std::string& name, const BuiltEngine& built, const VerifyOptions& verifying,
                           std::vector<Sample> samples) {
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
    const Baseline expected = ask(verifying.oracle, engine->source(), inputs, *engine);
    judge(engine, (is_generated ? "generated " : "given ") + shapes_text(inputs), inputs, context.run(inputs),
          expected, verifying, result);
  }
  return result;
}

Verification verify_path(const std::string& path, const EngineOptions& options,
                         const VerifyOptions& verifying) {
  Verification result{.model = path};
  try {
    if (options.read_samples) return verify_on_samples(path, options, verifying);
    std::error_code unreadable;
    if (!std::filesystem::is_directory(path, unreadable)) {
      return verify_engine(path, build_engine(read_model_file(path), options), verifying);
    }
    verify_folder(path, options, verifying, result);
  } catch (const std::exception& exception) {
    result.error = as_error(exception);
  }
  return result;
}

}  // namespace outpace
