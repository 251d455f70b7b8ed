#include "engine/initializers.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/spelling.h"
#include "onnx/format/narrow_type.h"

namespace outpace {
namespace {

void add_initializer_names(const onnx::SourceGraph& graph, std::set<std::string>& names) {
  for (const onnx::StoredTensor& initializer : graph.initializers) names.insert(initializer.name);
  for (const onnx::SourceNode& node : graph.nodes) {
    if (onnx::stored_constant(node)) names.insert(node.outputs[0]);
    for (const onnx::SourceGraph* subgraph : onnx::subgraphs_in(node.attributes))
      add_initializer_names(*subgraph, names);
  }
}

void replace_elements(onnx::StoredTensor& initializer, const Tensor& tensor) {
  if (onnx::is_narrow(initializer.type)) {
    fail(ErrorKind::unsupported, "initializer '{}' is {}, and one of that type cannot be replaced.",
         initializer.name, onnx::name_of(initializer.type));
  }
  const onnx::ElementType type = onnx::element_type_of(tensor.dtype());
  if (type != initializer.type || tensor.shape() != initializer.shape) {
    fail(ErrorKind::bad_input, "initializer '{}' is {} of shape {}, but its replacement is {} of shape {}.",
         initializer.name, onnx::name_of(initializer.type), to_string(initializer.shape), onnx::name_of(type),
         to_string(tensor.shape()));
  }
  initializer.data = tensor.known_as(tensor.identity());
}

// Returns whether it found one. Subgraphs are shared with copies of the model, so each is replaced as a
// whole.
bool replace_initializer_in(onnx::SourceGraph& graph, const NamedTensor& replacement) {
  bool found = false;
  for (onnx::StoredTensor& initializer : graph.initializers) {
    if (initializer.name != replacement.name) continue;
    replace_elements(initializer, replacement.tensor);
    found = true;
  }
  for (onnx::SourceNode& node : graph.nodes) {
    if (auto constant = onnx::stored_constant(node); constant && constant->name == replacement.name) {
      replace_elements(*constant, replacement.tensor);
      node.attributes = {{"value", std::move(*constant)}};
      found = true;
    }
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<onnx::Subgraph>(&attribute);
      if (subgraph == nullptr) continue;
      onnx::SourceGraph edited = **subgraph;
      if (!replace_initializer_in(edited, replacement)) continue;
      *subgraph = std::make_shared<const onnx::SourceGraph>(std::move(edited));
      found = true;
    }
  }
  return found;
}

}  // namespace

std::vector<std::string> initializer_names(const onnx::Source& source) {
  std::set<std::string> names;
  add_initializer_names(source.graph, names);
  return {names.begin(), names.end()};
}

void replace_initializer(onnx::Source& source, const NamedTensor& replacement) {
  if (replace_initializer_in(source.graph, replacement)) return;
  fail(ErrorKind::bad_input, "the model has no initializer '{}'. {}", replacement.name,
       suggest_among(replacement.name, initializer_names(source)));
}

void require_overrides(onnx::Source& source, const std::vector<NamedTensor>& inputs) {
  onnx::SourceGraph& graph = source.graph;
  for (const NamedTensor& given : Signature(source).bind_overrides(inputs)) {
    const Shape& shape = given.tensor.shape();
    const auto position = std::ranges::find(graph.inputs, given.name, &onnx::ValueInfo::name);
    position->dims.emplace(shape.begin(), shape.end());
    std::erase_if(graph.initializers,
                  [&](const onnx::StoredTensor& stored) { return stored.name == given.name; });
  }
}

}  // namespace outpace
