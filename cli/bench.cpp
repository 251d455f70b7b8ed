#include "common_arguments.h"
#include "console.h"
#include "loading.h"
#include "report/reports.h"

namespace outpace::cli {
namespace {

class BenchCommand : public Command {
 public:
  Usage usage() override {
    return {"bench",
            "Time a model: compute, copies, latency and throughput",
            {model_argument(model_),
             input_argument(inputs_),
             {"--duration", "SECONDS", "How long to measure, with the warm-up; by default 1", &seconds_},
             {"--steps", "", "Also time each step of the plan", &benchmark_.steps},
             tolerance_argument(benchmark_.tolerance),
             json_argument(json_)},
            common_.for_building(),
            {"outpace bench resnet.onnx --precision fp16 --json times.json",
             "outpace bench bert.onnx --shape input_ids:8x128 --steps",
             "outpace bench test_data/resnet    # times and checks the folder's first data set"}};
  }

  ExitStatus run() override {
    const Destinations destinations({json_});
    const EngineOptions options = common_.engine_options();
    benchmark_.seconds = seconds_.value_or(benchmark_.seconds);
    const LoadedModel loaded = load_with_data(model_, inputs_, options, destinations);

    show_progress("timing", 0, 1);
    const Benchmark result =
        run_benchmark(model_, loaded, loaded.data.inputs, loaded.data.outputs, benchmark_);
    loaded.check_indices();
    print(text_report(result));
    if (!json_.empty()) write_file(json_, {json_report(result)});
    return all_passed(result.outputs) ? ExitStatus::done : ExitStatus::check_failed;
  }

 private:
  std::string model_, json_;
  std::vector<std::string> inputs_;
  std::optional<double> seconds_;
  BenchmarkOptions benchmark_;
  CommonArguments common_;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace outpace::cli
