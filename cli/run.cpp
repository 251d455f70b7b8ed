#include <filesystem>

#include "base/npy.h"
#include "build/built_engine.h"
#include "common_arguments.h"
#include "console.h"
#include "destinations.h"
#include "engine/execution_context.h"
#include "report/table.h"

namespace outpace::cli {
namespace {

void write_outputs(const std::vector<NamedTensor>& outputs, const std::string& folder,
                   const std::vector<std::string>& paths) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    fail(ErrorKind::bad_input, "cannot make the folder {}: {}. Choose another --output.", folder,
         error.message());
  }
  Table table("llll");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = outputs[i].name;
    const Tensor& tensor = outputs[i].tensor;
    write_npy(paths[i], tensor);
    table.add_row({paths[i], name, std::string(name_of(tensor.dtype())), to_string(tensor.shape())});
  }
  print("Wrote\n" + table.text());
}

}  // namespace

ExitStatus run_command(const Parser& parse) {
  std::string path, folder, seed;
  std::vector<std::string> files;
  CommonArguments common;
  parse(
      {{model_argument(path),
        input_argument(files),
        {"-o,--output", "DIR", "The folder for output_N.npy, in graph order", &folder, true},
        {"--seed", "N", "Make random operators draw the same numbers in every run", &seed}},
       common.for_building(),
       {"outpace run resnet.engine --input image.npy --output results",
        "outpace run bert.onnx --input input_ids=ids.npy --input attention_mask=mask.npy --output results"}});

  Destinations destinations;
  EngineOptions options = common.engine_options();
  if (!seed.empty()) options.seed = parse_seed(seed);
  ModelFile model = read_model_file(path);
  const Signature signature(model.source);
  const std::vector<NamedTensor> inputs = read_inputs(files, signature, common.pictures());
  signature.bind(inputs);  // a wrong input should not cost a build
  signature.bind_overrides(inputs);
  std::vector<std::string> paths(model.source.graph.outputs.size());
  for (size_t i = 0; i < paths.size(); ++i)
    paths[i] = std::filesystem::path(folder) / fmt::format("output_{}.npy", i);
  destinations.add_in_folder(folder, paths);
  destinations.check();
  const BuiltEngine built = build_engine(std::move(model), options, {inputs});
  print_notes(built.notes);
  write_outputs(ExecutionContext(built.engine).run(inputs), folder, paths);
  return ExitStatus::done;
}

}  // namespace outpace::cli
