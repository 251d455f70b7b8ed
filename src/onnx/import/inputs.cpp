#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "onnx/format/narrow_type.h"
#include "onnx/import/importer.h"

namespace outpace::onnx {
namespace {

using Symbols = std::map<std::string, int64_t>;

const ValueInfo& input_named(const std::vector<ValueInfo>& inputs, const std::string& name) {
  std::string names;
  for (const ValueInfo& input : inputs) {
    if (input.name == name) return input;
    names += (names.empty() ? "'" : ", '") + input.name + "'";
  }
  fail(ErrorKind::bad_input, "the model has no input named '{}'; it takes {}", name,
       names.empty() ? "none" : names);
}

// Inputs may disagree about a symbol: exporters reuse names for extents that are free to differ.
void bind_symbols(const ValueInfo& input, const Shape& shape, Symbols& symbols) {
  if (std::any_of(shape.begin(), shape.end(), [](int64_t extent) { return extent < 0; })) {
    fail(ErrorKind::bad_input, "the shape of input '{}' has a negative extent", input.name);
  }
  if (!input.dims) return;
  const std::vector<Dim>& dims = *input.dims;
  const auto fits = [](const Dim& dim, int64_t extent) { return !dim.is_fixed() || dim.extent == extent; };
  if (!std::equal(dims.begin(), dims.end(), shape.begin(), shape.end(), fits)) {
    fail(ErrorKind::bad_input, "input '{}' has the shape {}, but the model takes {}", input.name,
         outpace::to_string(shape), to_string(dims));
  }
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (!dims[axis].symbol.empty()) symbols.emplace(dims[axis].symbol, shape[axis]);
  }
}

Shape implied_shape(const ValueInfo& input, const Symbols& symbols) {
  if (!input.dims) {
    fail(ErrorKind::bad_input,
         "the model declares no shape for input '{0}'; give one, as in --shape {0}:1x3x224x224", input.name);
  }
  Shape shape;
  bool complete = true;
  for (const Dim& dim : *input.dims) {
    const auto bound = symbols.find(dim.symbol);
    const int64_t extent = dim.is_fixed() || bound == symbols.end() ? dim.extent : bound->second;
    complete &= extent >= 0;
    shape.push_back(extent >= 0 ? extent : 1);
  }
  if (!complete) {
    fail(ErrorKind::bad_input, "input '{0}' has the open shape {1}; give its extents, as in --shape {0}:{2}",
         input.name, to_string(*input.dims), outpace::to_string(shape));
  }
  return shape;
}

}  // namespace

std::vector<ValueInfo> declared_inputs(const Source& source) {
  std::unordered_set<std::string_view> initialized;
  for (const StoredTensor& initializer : source.graph.initializers) initialized.insert(initializer.name);
  std::vector<ValueInfo> inputs;
  for (const ValueInfo& input : source.graph.inputs) {
    if (!initialized.contains(input.name)) inputs.push_back(input);
  }
  return inputs;
}

std::vector<ValueInfo> overridable_inputs(const Source& source) {
  constexpr int64_t kFirstIrWithDefaults = 4;
  if (source.ir_version < kFirstIrWithDefaults) return {};
  std::unordered_map<std::string_view, ElementType> defaults;
  for (const StoredTensor& initializer : source.graph.initializers)
    defaults[initializer.name] = initializer.type;
  std::vector<ValueInfo> inputs;
  for (const ValueInfo& input : source.graph.inputs) {
    const auto found = defaults.extract(input.name);
    if (found && port_dtype(found.mapped())) inputs.push_back({input.name, found.mapped(), input.dims});
  }
  return inputs;
}

std::vector<ValueInfo> supplied_inputs(const Source& source, const std::map<std::string, Shape>& shapes) {
  std::vector<ValueInfo> inputs = declared_inputs(source);
  for (ValueInfo& input : overridable_inputs(source)) {
    if (shapes.contains(input.name)) inputs.push_back(std::move(input));
  }
  return inputs;
}

std::map<std::string, Shape> resolve_shapes(const Source& source,
                                            const std::map<std::string, Shape>& shapes) {
  const std::vector<ValueInfo> inputs = supplied_inputs(source, shapes);
  Symbols symbols;
  for (const auto& [name, shape] : shapes) bind_symbols(input_named(inputs, name), shape, symbols);
  std::map<std::string, Shape> resolved = shapes;
  for (const ValueInfo& input : inputs) {
    if (!resolved.contains(input.name)) resolved[input.name] = implied_shape(input, symbols);
  }
  return resolved;
}

}  // namespace outpace::onnx
