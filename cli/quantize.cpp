#include <bit>

#include "base/printable.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "build/probes.h"
#include "build/quantize/calibration.h"
#include "build/quantize/opset_upgrade.h"
#include "build/quantize/output_error.h"
#include "build/quantize/weight_only.h"
#include "build/quantized_engine.h"
#include "build/trials.h"
#include "common_arguments.h"
#include "console.h"
#include "destinations.h"
#include "onnx/format/writer.h"

namespace outpace::cli {
namespace {

// The first that have a scale for each filter, float8, and blocks of 4 bits.
constexpr int64_t kInt8Opset = 13, kFloat8Opset = 19, kInt4Opset = 21;

std::optional<onnx::Source> in_eight_bits(const onnx::Source& source, EngineOptions options,
                                          const std::vector<Sample>& samples) {
  options.quantization = options.quantization.value_or(Quantization::int8);
  const int64_t opset = options.quantization == Quantization::int8 ? kInt8Opset : kFloat8Opset;
  Calibrated calibrated = calibrate(upgraded(source, opset), options, samples);
  print_notes(calibrated.notes);
  return calibrated.is_quantized ? std::optional(std::move(calibrated.source)) : std::nullopt;
}

std::optional<onnx::Source> in_four_bits(const onnx::Source& source, int block, EngineOptions options,
                                         const std::vector<Sample>& samples) {
  constexpr int kLeastBlock = 16;
  if (block < kLeastBlock || !std::has_single_bit(static_cast<unsigned>(block)))
    fail(ErrorKind::bad_input, "--block-size takes a power of two from {} on, not {}.", kLeastBlock, block);
  show_progress("rounding", 0, 1);
  FourBitModel rounded = with_four_bit_weights(upgraded(source, kInt4Opset), block, options.float32);
  print_notes({fmt::format("the weights of {} are in 4 bits.", counted(rounded.layers, "layer"))});
  if (rounded.layers == 0) return std::nullopt;
  if (samples.empty()) {
    print_notes({"the result was not checked. Give --samples to see its error."});
    return std::move(rounded.source);
  }
  options.tune = false;
  options.precision = Precision::fp32;
  options.float32 = {};
  const Selections selections = selections_in(rounded.source);
  const auto outputs_of = [&](const onnx::Source& model) {
    const auto engine =
        std::make_shared<const Engine>(ModelFile{with_more_outputs(model, selections.candidates)}, options);
    return transformed(samples, [&](const Sample& sample) {
      return thinned(run_samples(engine, {sample}), std::ssize(samples));
    });
  };
  const OutputError error =
      output_error(outputs_of(rounded.source), outputs_of(source), selections.consequences);
  print_notes({fmt::format("on {}, the error is {:.2g} in '{}' (limit {:g}).",
                           counted(samples.size(), "sample"), error.size, error.name, options.max_error)});
  return error.size <= options.max_error ? std::optional(std::move(rounded.source)) : std::nullopt;
}

}  // namespace

ExitStatus quantize_command(const Parser& parse) {
  std::string path, output;
  bool four_bits = false;
  int block = 32;
  CommonArguments common;
  parse({{model_argument(path),
          {"-o,--output", "FILE", "The ONNX file to write", &output, true},
          {"--int4-weights", "", "Round only the products' weights, to 4 bits, which needs no samples",
           &four_bits},
          {"--block-size", "N", "How many of those weights share a scale; 32", &block}},
         common.for_building(),
         {"outpace quantize resnet.onnx -o resnet_int8.onnx --samples images/",
          "outpace quantize bert.onnx -o bert_fp8.onnx --samples sentences/ --precision fp8",
          "outpace quantize llama.onnx -o llama_int4.onnx --int4-weights"}});

  if (output.empty()) fail(ErrorKind::bad_input, "the result's name is empty. Give one with -o.");
  const Destinations destinations({output});
  EngineOptions options = common.engine_options();
  if (options.precision || (four_bits && options.quantization))
    fail(ErrorKind::bad_input, "choose one of --precision int8, --precision fp8 and --int4-weights.");
  onnx::Source source = read_model_file(path).source;
  source.operators = options.operators;
  note_data_sets(path);
  destinations.check();
  if (quantizes(source)) fail(ErrorKind::bad_input, "{} is quantized already. Give the float model.", path);
  check_pins(source, options.float32.pinned);
  const std::vector<Sample> samples =
      options.read_samples ? options.read_samples(source) : std::vector<Sample>();
  options = for_quantizing(std::move(options), std::nullopt);
  const std::optional<onnx::Source> result =
      four_bits ? in_four_bits(source, block, options, samples) : in_eight_bits(source, options, samples);
  if (!result) {
    print("Nothing was written, as no layer could be quantized within the limit of --max-error.\n");
    return ExitStatus::check_failed;
  }
  onnx::write_model(*result, output);
  print(fmt::format("Wrote {}\n", printable(output)));
  return ExitStatus::done;
}

}  // namespace outpace::cli
