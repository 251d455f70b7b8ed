#include "build/built_engine.h"
#include "common_arguments.h"
#include "console.h"
#include "engine/initializers.h"
#include "loading.h"
#include "report/reports.h"

namespace outpace::cli {
namespace {

class DiffCommand : public Command {
 public:
  Usage usage() override {
    return {"diff",
            "Tell whether two models compute the same, which is faster, and why",
            {{"A", "", "An ONNX file, an engine file, or a folder with a model.onnx", &a_, true},
             {"B", "", "The one to compare with it", &b_, true},
             input_argument(inputs_),
             {"--duration", "SECONDS", "How long to measure both; by default 2", &seconds_},
             {"--all", "", "Print every change instead of one screen", &all_},
             tolerance_argument(comparing_.tolerance),
             json_argument(json_),
             html_argument(html_)},
            common_.for_building(),
            {"outpace diff before.onnx after.onnx --precision fp16", "outpace diff fp32.engine fp16.engine"}};
  }

  ExitStatus run() override {
    const Destinations destinations({json_, html_});
    const EngineOptions options = common_.engine_options();
    comparing_.seconds = seconds_.value_or(comparing_.seconds);
    ModelFile second = read_model_file(b_);  // a wrong path should not wait for A's build
    note_data_sets(b_);
    const LoadedModel a = load_with_data(a_, inputs_, options, destinations);
    require_overrides(second.source, a.data.inputs);
    EngineOptions second_options = with_shapes_of(*a.engine, second, options);
    const BuiltEngine b = build_engine(std::move(second), std::move(second_options));
    print_notes(b.notes);

    show_progress("timing", 0, 1);
    const Comparison result = compare_engines(a_, *a.engine, b_, *b.engine, a.data.inputs, comparing_);
    a.check_indices();
    print(text_report(result, all_));
    if (!json_.empty()) write_file(json_, {json_report(result)});
    if (!html_.empty()) write_file(html_, {html_page(json_report(result))});
    return result.is_equivalent() ? ExitStatus::done : ExitStatus::check_failed;
  }

 private:
  // A dynamic B is tuned for A's shapes, as A is, even if its inputs have other names.
  static EngineOptions with_shapes_of(const Engine& a, const ModelFile& b, EngineOptions options) {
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

  std::string a_, b_, json_, html_;
  std::vector<std::string> inputs_;
  std::optional<double> seconds_;
  bool all_ = false;
  CompareOptions comparing_;
  CommonArguments common_;
};

}  // namespace

std::unique_ptr<Command> diff_command() { return std::make_unique<DiffCommand>(); }

}  // namespace outpace::cli
