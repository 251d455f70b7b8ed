#include <filesystem>

#include "analysis/table.h"
#include "analysis/text_report.h"
#include "base/stopwatch.h"
#include "common_arguments.h"
#include "console.h"

namespace outpace::cli {
namespace {

class BuildCommand : public Command {
 public:
  Usage usage() override {
    return {"build",
            "Compile and tune a model, and save the engine",
            {model_argument(model_),
             {"-o,--output", "ENGINE", "The engine file to write", &output_, true},
             {"--no-check", "", "Do not compare an fp16 or bf16 engine with float32", &no_check_}},
            common_.for_building(),
            {"outpace build resnet.onnx -o resnet.engine --precision fp16",
             "outpace build bert.onnx -o bert.engine --shape input_ids:1x128 --shape input_ids:32x128"}};
  }

  ExitStatus run() override {
    const EngineOptions options = common_.engine_options();
    ModelFile model = read_model_file(model_);
    check_output(model);
    const auto built = std::make_shared<const Engine>(std::move(model), options);
    const Engine& engine = *built;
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
    const bool reduced = engine.precision() == Precision::fp16 || engine.precision() == Precision::bf16;
    if (reduced && !no_check_ && !engine.options().shapes.empty()) check_accuracy(built);
    return ExitStatus::done;
  }

 private:
  // Generated inputs may be unlike real ones, so a miss is a warning and the engine is kept.
  void check_accuracy(const std::shared_ptr<const Engine>& engine) const {
    const Stopwatch stopwatch;
    show_progress("checking", 0, 1);
    const analysis::Verification verification =
        analysis::verify_engine(model_, engine, std::nullopt, analysis::BaselineOn::engine_device);
    print(analysis::text_report(verification));
    print(fmt::format("The check took {:.2f} s more.\n", stopwatch.seconds()));
    if (verification.passed()) return;
    print_notes(
        {"on generated inputs the engine strays from float32. Run `outpace verify` on a folder of real data, "
         "or build at a higher precision."});
  }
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
  bool no_check_ = false;
  CommonArguments common_;
};

}  // namespace

std::unique_ptr<Command> build_command() { return std::make_unique<BuildCommand>(); }

}  // namespace outpace::cli
