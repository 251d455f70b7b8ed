#include "build/built_engine.h"
#include "common_arguments.h"
#include "console.h"
#include "engine/initializers.h"
#include "loading.h"
#include "report/reports.h"

namespace outpace::cli {
namespace {

// A dynamic B is tuned for A's shapes, as A is, even if its inputs have other names.
EngineOptions with_shapes_of(const Engine& a, const ModelFile& b, EngineOptions options) {
  const Signature signature(b.source);
  const std::vector<std::string>&names = signature.input_names(), &names_in_a = a.signature().input_names();
  options.shapes.clear();
  if (b.saved || !signature.is_dynamic() || a.options().shapes.empty() || names.size() != names_in_a.size())
    return options;
  InputShapes& shapes = options.shapes.emplace_back();
  for (size_t i = 0; i < names.size(); ++i)
    shapes[names[i]] =
        a.options().shapes.front().at(a.signature().has_input(names[i]) ? names[i] : names_in_a[i]);
  return options;
}

}  // namespace

ExitStatus diff_command(const Parser& parse) {
  std::string path_a, path_b, json, html;
  std::vector<std::string> inputs;
  std::optional<double> seconds;
  bool all = false;
  CompareOptions comparing;
  CommonArguments common;
  parse({{{"A", "", "An ONNX file, an engine file, or a folder with a model.onnx", &path_a, true},
          {"B", "", "The one to compare with it", &path_b, true},
          input_argument(inputs),
          {"--duration", "SECONDS", "How long to measure both; by default 2", &seconds},
          {"--all", "", "Print every change instead of one screen", &all},
          tolerance_argument(comparing.tolerance),
          json_argument(json),
          html_argument(html)},
         common.for_building(),
         {"outpace diff before.onnx after.onnx --precision fp16", "outpace diff fp32.engine fp16.engine"}});

  const Destinations destinations({json, html});
  const EngineOptions options = common.engine_options();
  comparing.seconds = seconds.value_or(comparing.seconds);
  ModelFile second = read_model_file(path_b);  // a wrong path should not wait for A's build
  note_data_sets(path_b);
  const LoadedModel a = load_with_data(path_a, inputs, options, common.pictures(), destinations);
  require_overrides(second.source, a.data.inputs);
  EngineOptions second_options = with_shapes_of(*a.engine, second, options);
  const BuiltEngine b = build_engine(std::move(second), std::move(second_options));
  print_notes(b.notes);

  show_progress("timing", 0, 1);
  const Comparison result = compare_engines(path_a, *a.engine, path_b, *b.engine, a.data.inputs, comparing);
  a.check_indices();
  print(text_report(result, all));
  if (!json.empty()) write_file(json, {json_report(result)});
  if (!html.empty()) write_file(html, {html_page(json_report(result))});
  return result.is_equivalent() ? ExitStatus::done : ExitStatus::check_failed;
}

}  // namespace outpace::cli
