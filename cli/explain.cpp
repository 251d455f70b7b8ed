#include "common_arguments.h"
#include "console.h"
#include "loading.h"
#include "report/explain/trt_profile.h"
#include "report/reports.h"

namespace outpace::cli {
namespace {

class ExplainCommand : public Command {
 public:
  Usage usage() override {
    return {
        "explain",
        "Show where a model's time goes, and what to do about it",
        {model_argument(model_),
         input_argument(inputs_),
         {"--duration", "SECONDS", "How long to measure; by default 1", &seconds_},
         {"--all", "", "Print every finding and step instead of one screen", &all_},
         {"--no-baseline", "", "Do not build and time the unoptimized graph", &no_baseline_},
         {"--trt-profile", "FILE", "Explain TensorRT's time instead, from trtexec --exportProfile",
          &profile_},
         json_argument(json_),
         html_argument(html_),
         {"--trace", "FILE", "Also write the steps as a trace for Perfetto or chrome://tracing", &trace_}},
        common_.for_building(),
        {"outpace explain resnet.onnx --precision fp16 --html report.html",
         "outpace explain deeplab.onnx --trt-profile profile.json    # needs no GPU"}};
  }

  ExitStatus run() override {
    const Destinations destinations({json_, html_, trace_});
    const EngineOptions options = common_.engine_options();
    const Explanation result =
        profile_.empty() ? measure(options, destinations) : read_profile(options, destinations);
    print_notes(result.notes);
    print(text_report(result, all_));
    if (!json_.empty()) write_file(json_, {json_report(result)});
    if (!html_.empty()) write_file(html_, {html_page(json_report(result))});
    if (!trace_.empty()) write_file(trace_, {trace_report(result)});
    return ExitStatus::done;
  }

 private:
  Explanation measure(const EngineOptions& options, const Destinations& destinations) const {
    const LoadedModel loaded = load_with_data(model_, inputs_, options, destinations);
    show_progress("timing", 0, 1);
    ExplainOptions explaining{.time_unoptimized = !no_baseline_};
    explaining.seconds = seconds_.value_or(explaining.seconds);
    Explanation result = explain_engine(model_, loaded, loaded.data.inputs, explaining);
    loaded.check_indices();
    return result;
  }

  Explanation read_profile(const EngineOptions& options, const Destinations& destinations) const {
    const std::vector<ProfiledLayer> layers = read_trt_profile(profile_);
    ModelFile model = read_model_file(model_);
    note_data_sets(model_);
    destinations.check();
    model.source.operators = options.operators;
    const InputShapes shapes =
        Signature(model.source).checked(options.shapes.empty() ? InputShapes() : options.shapes.front());
    return explain_trt_profile(model_, model.source, shapes, options.precision.value_or(Precision::fp32),
                               layers);
  }

  std::string model_, profile_, json_, html_, trace_;
  std::vector<std::string> inputs_;
  std::optional<double> seconds_;
  bool all_ = false, no_baseline_ = false;
  CommonArguments common_;
};

}  // namespace

std::unique_ptr<Command> explain_command() { return std::make_unique<ExplainCommand>(); }

}  // namespace outpace::cli
