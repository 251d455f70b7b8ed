// Tensor files, options and TensorRT's profiles, each taken as far as the commands take them.

#include <sstream>

#include "engine/tensor_file.h"
#include "fuzz/targets.h"
#include "onnx/format/source_builder.h"
#include "onnx/import/importer.h"
#include "report/explain/trt_profile.h"
#include "report/reports.h"
#include "trtexec_flags.h"

namespace outpace::fuzz {
namespace {

onnx::Source model_taking(const std::vector<onnx::ValueInfo>& inputs) {
  onnx::Source source;
  source.graph.inputs = inputs;
  return source;
}

std::vector<std::string> lines_of(std::string_view text) {
  std::istringstream stream{std::string(text)};
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

void take_trtexec_flags(const std::vector<std::string>& words, const Signature& signature) {
  const cli::trtexec::Flags flags(words);
  outcome_of([&] { flags.shapes("shapes", signature); });
  outcome_of([&] { flags.by_input("loadInputs", signature); });
  outcome_of([&] { flags.float32_layers(); });
  outcome_of([&] { flags.percentiles(); });
  outcome_of([&] { flags.count("iterations", 1, 1, 1000); });
}

// It has a node of each role, named as exporters name them.
onnx::Source profiled_model() {
  onnx::SourceBuilder model(17);
  const std::string x = model.input("x", DType::f32, {1, 2, 2, 2});
  const std::string weights = model.constant(Tensor::zeros(DType::f32, {2, 2, 1, 1}));
  std::string y = model.op("Relu", {model.op("Conv", {x, weights})});
  y = model.op("Softmax",
               {model.op("MatMul", {model.op("Transpose", {y}, {{"perm", Shape{0, 1, 3, 2}}}), y})});
  const onnx::AttributeMap along_channels = {{"axis", int64_t{1}}};
  y = model.op("Concat", model.op_with_outputs(2, "Split", {y}, along_channels), along_channels);
  model.output("y", model.op("ReduceSum", {model.op("Flatten", {y}), model.integers({0})}));
  onnx::Source source = model.finish();
  for (onnx::SourceNode& node : source.graph.nodes) node.name = "/a.0/" + node.op_type;
  return source;
}

}  // namespace

void take_tensors(std::string_view input) {
  using onnx::ElementType;
  std::vector<std::string> notes;
  const std::vector<NamedTensor> tensors = read_tensors(as_file(input), {"x"}, notes);
  for (const ElementType type : {ElementType::f16, ElementType::i32, ElementType::boolean, ElementType::i4})
    outcome_of([&] { Signature(model_taking({{"x", type}})).bind(tensors); });
  outcome_of([&] { Signature(model_taking({{"x", ElementType::f32, {{"n", 3, 2, 2}}}})).bind(tensors); });
}

// Each line is one argument.
void take_options(std::string_view input) {
  static const onnx::Source source = model_taking(
      {{"x", onnx::ElementType::f32, {{"n", 3, "h", "w"}}}, {"ids:0", onnx::ElementType::i64, {{"n"}}}});
  const Signature signature(source);
  const std::vector<std::string> words = lines_of(input);
  if (input.starts_with('-')) return take_trtexec_flags(words, signature);
  outcome_of([&] { parse_device(input); });
  outcome_of([&] {
    EngineOptions options;
    set_precision(input, options);
  });
  if (words.size() == 2) matches_node(words[0], words[1]);
  for (const InputShapes& shapes : parse_shape_sets(words)) {
    for (const auto& [name, shape] : shapes)
      expect(parse_shape(to_string(shape)) == shape, "a shape is read as it is printed");
    onnx::resolve_shapes(source, signature.checked(shapes));
  }
}

void take_profile(std::string_view input) {
  static const onnx::Source source = profiled_model();
  const Explanation explanation =
      explain_trt_profile("model", source, {}, Precision::fp16, read_trt_profile(as_file(input)));
  text_report(explanation, input.size() % 2 == 0);
  html_page(json_report(explanation));
  trace_report(explanation);
}

}  // namespace outpace::fuzz
