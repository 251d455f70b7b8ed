#include "common_arguments.h"
#include "console.h"
#include "loading.h"
#include "report/explain/trt_profile.h"
#include "report/reports.h"
#include "verify/onnxruntime.h"

namespace outpace::cli {
namespace {

constexpr std::string_view kOnnxruntime = "onnxruntime";

// Remedies are tried if there is an `invocation`.
Explanation measure(const std::string& path, const LoadedModel& loaded,
                    const std::vector<std::string>& samples, ExplainOptions options, bool against_onnxruntime,
                    std::optional<Invocation> invocation) {
  show_progress("timing", 0, 1);
  const Engine& engine = *loaded.engine;
  options.traffic = loaded.traffic(samples);
  options.has_generated_inputs = loaded.is_generated;
  if (against_onnxruntime) {
    options.against = parse_framework_times(
        times_of_onnxruntime(engine, engine.signature().bind(loaded.data.inputs), options.seconds),
        "onnxruntime's profile");
  }
  Explanation result = explain_engine(path, loaded, loaded.data.inputs, options);
  loaded.check_indices();
  if (!invocation) return result;
  invocation->is_engine_file = loaded.is_engine_file;
  result.remedies = try_remedies(*invocation, loaded, loaded.data.inputs, *result.benchmark, options.seconds);
  return result;
}

Explanation read_profile(const std::string& path, const std::string& profile, const EngineOptions& options,
                         const Destinations& destinations) {
  const std::vector<ProfiledLayer> layers = read_trt_profile(profile);
  ModelFile model = read_model_file(path);
  note_data_sets(path);
  destinations.check();
  model.source.operators = options.operators;
  const InputShapes shapes = Signature(model.source).checked(first_shapes(options));
  return explain_trt_profile(path, model.source, shapes, options.precision.value_or(Precision::fp32), layers);
}

}  // namespace

ExitStatus explain_command(const Parser& parse) {
  std::string path, profile, against, json, html, trace;
  std::vector<std::string> inputs;
  std::optional<double> seconds;
  bool all = false, no_baseline = false, tries = false;
  CommonArguments common;
  parse(
      {{model_argument(path),
        input_argument(inputs),
        {"--duration", "SECONDS", "How long to measure; by default 1", &seconds},
        {"--try", "", "Also build and measure the remedies that Outpace can apply", &tries},
        {"--against", "onnxruntime|FILE",
         "Put its time beside ours for each module; a file holds times as JSON", &against},
        {"--all", "", "Print every finding and step instead of one screen", &all},
        {"--no-baseline", "", "Do not build and time the unoptimized graph", &no_baseline},
        {"--trt-profile", "FILE", "Explain TensorRT's time instead, from trtexec --exportProfile", &profile},
        json_argument(json),
        html_argument(html),
        {"--trace", "FILE", "Also write the steps as a trace for Perfetto or chrome://tracing", &trace}},
       common.for_building(),
       {"outpace explain resnet.onnx --precision fp16 --html report.html",
        "outpace explain resnet.onnx --against onnxruntime --try",
        "outpace explain deeplab.onnx --trt-profile profile.json    # needs no GPU"}});

  if (!profile.empty() && (tries || !against.empty()))
    fail(ErrorKind::bad_input, "--trt-profile runs nothing, so it goes without --try and --against.");
  const Destinations destinations({json, html, trace});
  const EngineOptions options = common.engine_options();
  ExplainOptions explaining{.time_unoptimized = !no_baseline};
  explaining.seconds = seconds.value_or(explaining.seconds);
  const std::vector<std::string> samples = sample_files(common.samples_folder());
  if (!against.empty() && against != kOnnxruntime)
    explaining.against = parse_framework_times(map_file(against).view, against);
  std::optional<Invocation> invocation;
  if (tries)
    invocation = {.model = path,
                  .samples_folder = common.samples_folder(),
                  .further_arguments = common.further_arguments()};
  const Explanation result =
      profile.empty()
          ? measure(path, load_with_data(path, inputs, options, common.pictures(), destinations, samples),
                    samples, explaining, against == kOnnxruntime, invocation)
          : read_profile(path, profile, options, destinations);
  print_notes(result.notes);
  print(text_report(result, all));
  if (!json.empty()) write_file(json, {json_report(result)});
  if (!html.empty()) write_file(html, {html_page(json_report(result))});
  if (!trace.empty()) write_file(trace, {trace_report(result)});
  return ExitStatus::done;
}

}  // namespace outpace::cli
