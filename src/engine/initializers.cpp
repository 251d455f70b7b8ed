#include "engine/initializers.h"

#include <algorithm>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "onnx/format/narrow_type.h"

namespace outpace {
namespace {

void add_initializers(const onnx::SourceGraph& graph, std::map<std::string, onnx::StoredTensor>& found) {
  for (const onnx::StoredTensor& initializer : graph.initializers)
    found.emplace(initializer.name, initializer);
  for (const onnx::SourceNode& node : graph.nodes) {
    if (auto constant = onnx::stored_constant(node)) found.emplace(node.outputs[0], std::move(*constant));
    for (const onnx::SourceGraph* subgraph : onnx::subgraphs_in(node.attributes))
      add_initializers(*subgraph, found);
  }
}

void replace_elements(onnx::StoredTensor& initializer, const onnx::StoredTensor& given) {
  if (onnx::is_narrow(initializer.type) && given.type != initializer.type) {
    fail(ErrorKind::unsupported,
         "initializer '{}' is {}, and one of that type cannot be replaced by an array.", initializer.name,
         onnx::name_of(initializer.type));
  }
  if (given.type != initializer.type || given.shape != initializer.shape) {
    fail(ErrorKind::bad_input, "initializer '{}' is {} of shape {}, but its replacement is {} of shape {}.",
         initializer.name, onnx::name_of(initializer.type), to_string(initializer.shape),
         onnx::name_of(given.type), to_string(given.shape));
  }
  initializer.data = given.data.known_as(given.data.identity());
  initializer.strings = given.strings;
}

// Subgraphs are shared with copies of the model, so each is replaced as a whole.
void replace_in(onnx::SourceGraph& graph, const Initializers& replacements) {
  for (onnx::StoredTensor& initializer : graph.initializers) {
    if (const auto found = replacements.find(initializer.name); found != replacements.end())
      replace_elements(initializer, found->second);
  }
  for (onnx::SourceNode& node : graph.nodes) {
    if (auto constant = onnx::stored_constant(node); constant && replacements.contains(constant->name)) {
      replace_elements(*constant, replacements.at(constant->name));
      node.attributes = {{"value", std::move(*constant)}};
    }
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<onnx::Subgraph>(&attribute);
      if (subgraph == nullptr) continue;
      onnx::SourceGraph edited = **subgraph;
      replace_in(edited, replacements);
      *subgraph = std::make_shared<const onnx::SourceGraph>(std::move(edited));
    }
  }
}

}  // namespace

Initializers initializers_of(const onnx::Source& source) {
  Initializers found;
  add_initializers(source.graph, found);
  return found;
}

std::vector<std::string> initializer_names(const onnx::Source& source) {
  return transformed(initializers_of(source), [](const auto& entry) { return entry.first; });
}

void replace_initializers(ModelFile& model, const Initializers& replacements) {
  if (replacements.empty()) return;
  if (model.saved && model.saved->quantization)
    fail(ErrorKind::unsupported,
         "the engine was calibrated for its weights. Build it again from the float model.");
  const std::vector<std::string> names = initializer_names(model.source);
  for (const auto& [name, tensor] : replacements) {
    if (!std::ranges::binary_search(names, name))
      fail(ErrorKind::bad_input, "the model has no initializer '{}'. {}", name, suggest_among(name, names));
  }
  replace_in(model.source.graph, replacements);
  if (model.saved) model.saved->has_new_weights = true;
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
