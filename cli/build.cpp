#include "base/ranges.h"
#include "build/built_engine.h"
#include "common_arguments.h"
#include "console.h"
#include "destinations.h"
#include "engine/configuration.h"
#include "engine/weights_file.h"
#include "report/reports.h"
#include "report/table.h"
#include "verify/test_folder.h"

namespace outpace::cli {
namespace {

// An engine file would only be loaded, so it becomes a model with the file's options.
void check_again(ModelFile& model, EngineOptions& options) {
  inherit_options(*model.saved, options);
  if (!options.precision) options.precision = find_precision(model.saved->precision);
  model.saved.reset();
}

// The --input arguments, or else a test folder's data sets.
std::vector<Sample> read_samples(const std::string& folder, const std::vector<std::string>& inputs,
                                 const onnx::Source& source, const PictureRecipe& pictures) {
  if (!inputs.empty()) return {read_inputs(inputs, Signature(source), pictures)};
  return transformed(data_sets_in(folder),
                     [&](const std::string& path) { return read_data_set(path, source).inputs; });
}

std::map<std::string, std::string> by_name(const std::vector<std::string>& formats) {
  std::map<std::string, std::string> named;
  for (const std::string& each : formats) {
    const size_t equals = each.rfind('=');
    named[equals == std::string::npos ? "" : each.substr(0, equals)] = each.substr(equals + 1);
  }
  return named;
}

}  // namespace

ExitStatus build_command(const Parser& parse) {
  std::string path, output;
  std::vector<std::string> inputs, weights, input_formats, output_formats;
  CommonArguments common;
  parse({{model_argument(path),
          {"-o,--output", "ENGINE", "The engine file to write", &output, true},
          {"-i,--input", "[NAME=]FILE",
           "A sample input on which to check the engine against float32; repeatable", &inputs},
          {"--weights", "FILE",
           "Take the weights of a safetensors or ONNX file, which refits an engine; repeatable", &weights},
          {"--input-format", "[NAME=]FORMAT",
           "Take floats as float16, bfloat16 or uint8, and with :hwc channels-last; repeatable",
           &input_formats},
          {"--output-format", "[NAME=]FORMAT",
           "Give floats as float16 or bfloat16, perhaps with :hwc; repeatable", &output_formats}},
         common.for_building(),
         {"outpace build resnet.onnx -o resnet.engine --precision fp16",
          "outpace build t5.onnx -o t5.engine --precision fp16 --input ids.npy --input mask.npy",
          "outpace build old.engine --weights tuned.safetensors -o new.engine",
          "outpace build bert.onnx -o bert.engine --shape input_ids:1x128 --shape input_ids:32x128"}});

  if (output.empty()) fail(ErrorKind::bad_input, "the engine's name is empty. Give one with -o.");
  Destinations destinations({output});
  EngineOptions options = common.engine_options();
  ModelFile model = read_model_file(path);
  if (model.saved) destinations.allow_in_place(path, output);
  for (const std::string& file : weights) replace_initializers(model, read_weights(file, model.source));
  const PictureRecipe pictures = common.pictures();
  apply_formats(model, {by_name(input_formats), by_name(output_formats), pictures.scaling});
  // A test folder's data is in the model's own format.
  const std::vector<Sample> samples =
      read_samples(input_formats.empty() ? path : "", inputs, model.source, pictures);
  note_data_sets(path);
  destinations.check();
  if (model.saved && !samples.empty()) check_again(model, options);
  const BuiltEngine built = build_engine(std::move(model), options, samples);
  const Engine& engine = *built.engine;
  print_notes(built.notes);
  if (engine.options().shapes.empty()) {
    print_notes(
        {"the model has dynamic axes, so its sizes will be planned on first use, without tuning. "
         "Give --shape with the shapes or the ranges that matter."});
  }
  show_progress("saving", 0, 1);
  engine.save(output);
  print(text_report(built));
  if (!built.check.empty()) print(fmt::format("Checked {}\n", printable(built.check)));
  print(fmt::format("Wrote {}\n", printable(output)));
  return ExitStatus::done;
}

}  // namespace outpace::cli
