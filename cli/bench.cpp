#include "common_arguments.h"
#include "console.h"
#include "loading.h"
#include "report/reports.h"

namespace outpace::cli {

ExitStatus bench_command(const Parser& parse) {
  std::string path, json;
  std::vector<std::string> inputs;
  std::optional<double> seconds;
  BenchmarkOptions benchmark;
  CommonArguments common;
  parse({{model_argument(path),
          input_argument(inputs),
          {"--duration", "SECONDS", "How long to measure, with the warm-up; by default 1", &seconds},
          {"--steps", "", "Also time each step of the plan", &benchmark.steps},
          tolerance_argument(benchmark.tolerance),
          json_argument(json)},
         common.for_building(),
         {"outpace bench resnet.onnx --precision fp16 --json times.json",
          "outpace bench bert.onnx --shape input_ids:8x128 --steps",
          "outpace bench test_data/resnet    # times and checks the folder's first data set"}});

  const Destinations destinations({json});
  const EngineOptions options = common.engine_options();
  benchmark.seconds = seconds.value_or(benchmark.seconds);
  const std::vector<std::string> samples = sample_files(common.samples_folder());
  const LoadedModel loaded = load_with_data(path, inputs, options, common.pictures(), destinations, samples);

  show_progress("timing", 0, 1);
  Benchmark result = run_benchmark(path, loaded, loaded.data.inputs, loaded.data.outputs, benchmark);
  result.has_generated_inputs = loaded.is_generated;
  result.traffic = loaded.traffic(samples);
  loaded.check_indices();
  print(text_report(result));
  if (!json.empty()) write_file(json, {json_report(result)});
  return all_passed(result.outputs) ? ExitStatus::done : ExitStatus::check_failed;
}

}  // namespace outpace::cli
