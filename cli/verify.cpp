#include <algorithm>
#include <filesystem>

#include "common_arguments.h"
#include "console.h"
#include "destinations.h"
#include "report/reports.h"
#include "verify/test_folder.h"

namespace outpace::cli {
namespace {

class VerifyCommand : public Command {
 public:
  Usage usage() override {
    return {"verify",
            "Check outputs against test data, or against the unoptimized float32 graph",
            {{"MODEL", "", "ONNX files, engine files, or folders in ONNX's test layout", &paths_, true},
             tolerance_argument(tolerance_),
             {"--no-diagnosis", "", "Do not search for the cause of a failure", &no_diagnosis_},
             json_argument(json_)},
            common_.for_building(),
            {"outpace verify resnet.onnx --precision fp16", "outpace verify resnet.engine",
             "outpace verify test_data/* --json results.json"}};
  }

  ExitStatus run() override {
    const Destinations destinations({json_});
    const EngineOptions options = common_.engine_options();
    // Only a file that exists can be an input.
    if (InputFile::at(json_)) std::ranges::for_each(paths_, note_files_of);
    destinations.check();
    std::vector<Verification> results;
    ExitStatus worst = ExitStatus::done;
    const auto on_failure = no_diagnosis_ ? OnFailure::report : OnFailure::diagnose;
    int passed = 0;
    for (const std::string& path : paths_) {
      const Verification& result = results.emplace_back(verify_path(path, options, tolerance_, on_failure));
      print_notes(result.notes);
      print(text_report(result));
      if (result.passed()) {
        ++passed;
      } else {
        worst = std::max(worst, result.error ? report_error(*result.error) : ExitStatus::check_failed);
      }
    }
    if (results.size() > 1) print(fmt::format("{} of {} passed\n", passed, results.size()));
    if (!json_.empty()) write_file(json_, {json_report(results)});
    return worst;
  }

 private:
  std::vector<std::string> paths_;
  std::string json_;
  std::optional<double> tolerance_;
  bool no_diagnosis_ = false;
  CommonArguments common_;
};

}  // namespace

std::unique_ptr<Command> verify_command() { return std::make_unique<VerifyCommand>(); }

}  // namespace outpace::cli
