#include <algorithm>

#include "common_arguments.h"
#include "console.h"
#include "destinations.h"
#include "report/reports.h"

namespace outpace::cli {

ExitStatus verify_command(const Parser& parse) {
  std::vector<std::string> paths, inputs;
  std::string json, against;
  std::optional<double> tolerance;
  bool no_diagnosis = false;
  CommonArguments common;
  parse({{{"MODEL", "", "ONNX files, engine files, or folders in ONNX's test layout", &paths, true},
          input_argument(inputs),
          {"--against", "onnxruntime", "Compare with onnxruntime, tensor by tensor", &against},
          tolerance_argument(tolerance),
          {"--no-diagnosis", "", "Do not search for the cause of a failure", &no_diagnosis},
          json_argument(json)},
         common.for_building(),
         {"outpace verify resnet.onnx --precision fp16", "outpace verify resnet.engine",
          "outpace verify test_data/* --json results.json"}});

  if (!against.empty() && against != "onnxruntime")
    fail(ErrorKind::bad_input, "--against takes onnxruntime, not '{}'.", against);
  const Destinations destinations({json});
  EngineOptions options = common.engine_options();
  if (!inputs.empty()) {
    options.read_samples = [&](const onnx::Source& source) {
      return std::vector<Sample>{read_inputs(inputs, Signature(source), common.pictures())};
    };
  }
  // Only a file that exists can be an input.
  if (InputFile::at(json)) std::ranges::for_each(paths, note_files_of);
  destinations.check();
  std::vector<Verification> results;
  ExitStatus worst = ExitStatus::done;
  const VerifyOptions verifying{tolerance, !no_diagnosis,
                                against.empty() ? Oracle::unoptimized : Oracle::onnxruntime};
  int passed = 0;
  for (const std::string& path : paths) {
    const Verification& result = results.emplace_back(verify_path(path, options, verifying));
    print_notes(result.notes);
    print(text_report(result));
    if (result.passed()) {
      ++passed;
    } else {
      worst = std::max(worst, result.error ? report_error(*result.error) : ExitStatus::check_failed);
    }
  }
  if (results.size() > 1) print(fmt::format("{} of {} passed\n", passed, results.size()));
  if (!json.empty()) write_file(json, {json_report(results)});
  return worst;
}

}  // namespace outpace::cli
