#include <filesystem>

#include "analysis/table.h"
#include "analysis/text_report.h"
#include "common_arguments.h"
#include "console.h"

namespace outpace::cli {
namespace {

class BuildCommand : public Command {
 public:
  Usage usage() override {
    return {"build",
            "Compile and tune a model, and save the engine",
            {model_argument(model_), {"-o,--output", "ENGINE", "The engine file to write", &output_, true}},
            common_.for_building(),
            {"outpace build resnet.onnx -o resnet.engine --precision fp16",
             "outpace build bert.onnx -o bert.engine --shape input_ids:1x128 --shape input_ids:32x128"}};
  }

  ExitStatus run() override {
    const EngineOptions options = common_.engine_options();
    ModelFile model = read_model_file(model_);
    check_output(model);
    const Engine engine(std::move(model), options);
    print_notes(engine.notes());
    if (engine.options().shapes.empty()) {
      print_notes(
          {"the model has dynamic axes, so each shape will be planned on first use, without tuning. "
           "Give --shape to tune those that matter."});
    }
    show_progress("saving", 0, 1);
    engine.save(output_);
    print(analysis::text_report(engine));
    print(fmt::format("Wrote {}\n", analysis::printable(output_)));
    return ExitStatus::done;
  }

 private:
  void check_output(const ModelFile& model) const {
    if (output_.empty()) fail(ErrorKind::bad_input, "the engine's name is empty. Give one with -o.");
    check_destination(output_);
    const auto is_output = [&](const std::filesystem::path& path) {
      std::error_code missing;
      return std::filesystem::equivalent(path, output_, missing);
    };
    if (!model.saved && (is_output(model_) || is_output(std::filesystem::path(model_) / kModelInFolder))) {
      fail(ErrorKind::bad_input, "{} is the ONNX model itself. Give the engine another name.", output_);
    }
  }

  std::string model_, output_;
  CommonArguments common_;
};

}  // namespace

std::unique_ptr<Command> build_command() { return std::make_unique<BuildCommand>(); }

}  // namespace outpace::cli
