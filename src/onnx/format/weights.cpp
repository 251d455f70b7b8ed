#include "onnx/format/weights.h"

namespace outpace::onnx {
namespace {

void collect(const SourceGraph& graph, std::vector<Tensor>& tensors);

void collect(const AttributeMap& attributes, std::vector<Tensor>& tensors) {
  for (const auto& [name, attribute] : attributes) {
    if (const auto* tensor = std::get_if<StoredTensor>(&attribute)) tensors.push_back(tensor->data);
    if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) collect(**subgraph, tensors);
  }
}

void collect(const SourceGraph& graph, std::vector<Tensor>& tensors) {
  for (const StoredTensor& initializer : graph.initializers) tensors.push_back(initializer.data);
  for (const SourceNode& node : graph.nodes) collect(node.attributes, tensors);
}

}  // namespace

std::vector<Tensor> stored_tensors(const Source& source) {
  std::vector<Tensor> tensors;
  collect(source.graph, tensors);
  for (const Function& function : source.functions) {
    collect(function.attribute_defaults, tensors);
    collect(function.body, tensors);
  }
  return tensors;
}

}  // namespace outpace::onnx
