#include "build/quantize/graph_writer.h"

#include <algorithm>

#include "base/error.h"

namespace outpace {

GraphWriter::GraphWriter(const onnx::Source& original) : source_(original) {
  reserve_names(original.graph);
  source_.graph.nodes.clear();
}

void GraphWriter::reserve_names(const onnx::SourceGraph& graph) {
  for (const onnx::ValueInfo& input : graph.inputs) names_.insert(input.name);
  for (const onnx::StoredTensor& stored : graph.initializers) names_.insert(stored.name);
  for (const onnx::SourceNode& node : graph.nodes) {
    names_.insert(node.name);
    names_.insert(node.outputs.begin(), node.outputs.end());
    for (const onnx::SourceGraph* inner : onnx::subgraphs_in(node.attributes)) reserve_names(*inner);
  }
}

std::string GraphWriter::new_name(const std::string& stem) {
  std::string name = stem;
  for (int number = 1; !names_.insert(name).second; ++number) name = fmt::format("{}_{}", stem, number);
  return name;
}

std::string GraphWriter::constant(onnx::StoredTensor tensor) {
  tensor.name = new_name(tensor.name);
  return source_.graph.initializers.emplace_back(std::move(tensor)).name;
}

std::string GraphWriter::integers(const Shape& values) {
  return constant(fmt::format("integers{}", names_.size()),
                  Tensor::of_integers({std::ssize(values)}, values));
}

std::string GraphWriter::add(const std::string& op_type, std::vector<std::string> inputs,
                             onnx::AttributeMap attributes) {
  std::string name = new_name(inputs[0] + "_" + op_type);
  keep({op_type, std::move(inputs), {name}, std::move(attributes), name});
  return name;
}

std::string GraphWriter::cast(const std::string& value, DType dtype) {
  return add("Cast", {value}, {{"to", static_cast<int64_t>(onnx::element_type_of(dtype))}});
}

onnx::Source GraphWriter::finish() && {
  onnx::SourceGraph& graph = source_.graph;
  std::vector<onnx::SourceNode> nodes;
  std::set<std::string> used;
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const onnx::ValueInfo& port : *ports) used.insert(port.name);
  }
  for (const int index : onnx::needed_nodes(graph))
    std::ranges::move(onnx::names_read_by(nodes.emplace_back(graph.nodes[index])),
                      std::inserter(used, used.end()));
  graph.nodes = std::move(nodes);
  std::erase_if(graph.initializers,
                [&](const onnx::StoredTensor& stored) { return !used.contains(stored.name); });
  return std::move(source_);
}

}  // namespace outpace
