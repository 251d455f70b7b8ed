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

class RunCommand : public Command {
 public:
  Usage usage() override {
    return {
        "run",
        "Run a model on tensors from files",
        {model_argument(model_),
         input_argument(inputs_),
         {"-o,--output", "DIR", "The folder for output_N.npy, in graph order", &folder_, true},
         {"--seed", "N", "Make random operators draw the same numbers in every run", &seed_}},
        common_.for_building(),
        {"outpace run resnet.engine --input image.npy --output results",
         "outpace run bert.onnx --input input_ids=ids.npy --input attention_mask=mask.npy --output results"}};
  }

  ExitStatus run() override {
    Destinations destinations;
    EngineOptions options = common_.engine_options();
    if (!seed_.empty()) options.seed = parse_seed(seed_);
    ModelFile model = read_model_file(model_);
    const Signature signature(model.source);
    const std::vector<NamedTensor> inputs = read_inputs(inputs_, signature);
    signature.bind(inputs);  // a wrong input should not cost a build
    signature.bind_overrides(inputs);
    std::vector<std::string> paths(model.source.graph.outputs.size());
    for (size_t i = 0; i < paths.size(); ++i)
      paths[i] = std::filesystem::path(folder_) / fmt::format("output_{}.npy", i);
    destinations.add_in_folder(folder_, paths);
    destinations.check();
    const BuiltEngine built = build_engine(std::move(model), options, {inputs});
    print_notes(built.notes);
    write_outputs(ExecutionContext(built.engine).run(inputs), paths);
    return ExitStatus::done;
  }

 private:
  void write_outputs(const std::vector<NamedTensor>& outputs, const std::vector<std::string>& paths) const {
    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) {
      fail(ErrorKind::bad_input, "cannot make the folder {}: {}. Choose another --output.", folder_,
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

  std::string model_, folder_, seed_;
  std::vector<std::string> inputs_;
  CommonArguments common_;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<RunCommand>(); }

}  // namespace outpace::cli
