#include "onnx/format/source_builder.h"

namespace outpace::onnx {

SourceBuilder::SourceBuilder(int opset, std::string prefix) : prefix_(std::move(prefix)) {
  source_.opsets[""] = opset;
  source_.producer_name = "outpace";
  source_.graph.name = prefix_ + "graph";
}

std::string SourceBuilder::input(std::string name, DType dtype, std::vector<Dim> dims) {
  source_.graph.inputs.push_back({name, element_type_of(dtype), std::move(dims)});
  return name;
}

std::string SourceBuilder::constant(Tensor tensor) {
  source_.graph.initializers.push_back(StoredTensor::of(invent_name("constant"), std::move(tensor)));
  return source_.graph.initializers.back().name;
}

std::string SourceBuilder::integers(const std::vector<int64_t>& values) {
  return constant(Tensor::of_integers({static_cast<int64_t>(values.size())}, values));
}

std::string SourceBuilder::op(std::string op_type, std::vector<std::string> inputs, AttributeMap attributes) {
  return op_with_outputs(1, std::move(op_type), std::move(inputs), std::move(attributes))[0];
}

std::vector<std::string> SourceBuilder::op_with_outputs(int count, std::string op_type,
                                                        std::vector<std::string> inputs,
                                                        AttributeMap attributes) {
  std::string name = invent_name(op_type);
  std::vector<std::string> outputs(count);
  for (int index = 0; index < count; ++index) outputs[index] = name + ":" + std::to_string(index);
  source_.graph.nodes.push_back(
      {std::move(op_type), std::move(inputs), outputs, std::move(attributes), std::move(name)});
  return outputs;
}

void SourceBuilder::output(std::string name, std::string value, DType dtype) {
  if (name != value) source_.graph.nodes.push_back({"Identity", {std::move(value)}, {name}});
  source_.graph.outputs.push_back({std::move(name), element_type_of(dtype)});
}

Subgraph SourceBuilder::subgraph() const { return std::make_shared<SourceGraph>(source_.graph); }

std::string SourceBuilder::invent_name(const std::string& stem) {
  return prefix_ + stem + "_" + std::to_string(next_name_++);
}

}  // namespace outpace::onnx
