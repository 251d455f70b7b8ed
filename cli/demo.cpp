#include "common_arguments.h"
#include "console.h"
#include "demo_network.h"
#include "destinations.h"
#include "onnx/format/writer.h"
#include "report/reports.h"
#include "report/table.h"

namespace outpace::cli {
namespace {

constexpr const char* kName = "the split-attention demo";

}  // namespace

ExitStatus demo_command(const Parser& parse) {
  std::string output;
  CommonArguments common;
  parse({{{"-o,--output", "FILE", "Also save the network as ONNX", &output}},
         common.for_building(),
         {"outpace demo", "outpace demo -o demo.onnx && outpace bench demo.onnx --steps"}});

  const Destinations destinations({output});
  EngineOptions options = common.engine_options();
  options.check_precision = false;  // it is verified below
  destinations.check();
  const onnx::Source source = demo_network();
  if (!output.empty()) {
    onnx::write_model(source, output);
    print(fmt::format("Wrote {}\n\n", printable(output)));
  }
  const BuiltEngine built = build_engine({source}, options);
  print_notes(built.notes);
  print(text_report(built) + "\n");

  show_progress("verifying", 0, 1);
  const Verification verification = verify_engine(kName, built, {});
  print(text_report(verification) + "\n");
  if (!verification.passed()) return ExitStatus::check_failed;

  show_progress("timing", 0, 1);
  print(text_report(run_benchmark(kName, built, sample_inputs_for(*built.engine), {}, {})));
  return ExitStatus::done;
}

}  // namespace outpace::cli
