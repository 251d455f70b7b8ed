#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "onnx/import/importer.h"
#include "simplify/editor.h"
#include "simplify/simplify.h"

namespace outpace::onnx {
namespace {

ValueInfo& port_named(std::vector<ValueInfo>& ports, const std::string& name, std::string_view role) {
  std::string names;
  for (ValueInfo& port : ports) {
    if (port.name == name) return port;
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  }
  fail(ErrorKind::bad_input, "the model has no {} named '{}'; it has {}", role, name, names);
}

// The declarations of tensors anywhere in the main graph.
std::vector<ValueInfo> declare_tensors(Source source, const std::vector<std::string>& names) {
  for (const std::string& name : names) source.graph.outputs.push_back({name});
  const simplify::Editor editor(source);
  std::vector<ValueInfo> ports;
  for (const std::string& name : names) {
    if (std::ranges::count(ports, name, &ValueInfo::name) > 0) continue;
    ValueInfo& port = ports.emplace_back(simplify::Inference::declaration(name, editor.fact(name)));
    if (!port.dims) port = port_named(source.graph.outputs, name, "output");
    if (port.type == ElementType::undefined || !port.dims) {
      fail(ErrorKind::bad_input,
           "the type or rank of '{}' is unknown; give --shape, or cut at another tensor", name);
    }
  }
  return ports;
}

}  // namespace

Source freeze_initializers(Source source) {
  source.graph.inputs = declared_inputs(source);
  return source;
}

Source pin_shapes(Source source, const std::map<std::string, Shape>& shapes) {
  if (shapes.empty()) return source;
  std::map<std::string, int64_t> symbols;
  for (const auto& [name, shape] : shapes) {
    ValueInfo& input = port_named(source.graph.inputs, name, "input");
    resolve_shapes({.graph = {.inputs = {input}}}, {{name, shape}});  // fails if it does not fit
    for (size_t axis = 0; input.dims && axis < shape.size(); ++axis)
      symbols[(*input.dims)[axis].symbol] = shape[axis];
    input.dims = simplify::Dims(shape.begin(), shape.end());
  }
  symbols.erase("");
  for (ValueInfo& input : source.graph.inputs) {
    for (size_t axis = 0; input.dims && axis < input.dims->size(); ++axis) {
      Dim& dim = (*input.dims)[axis];
      if (symbols.contains(dim.symbol)) dim = symbols[dim.symbol];
    }
  }
  const simplify::Editor editor(source);
  for (ValueInfo& output : source.graph.outputs) {
    if (editor.fact(output.name).shape()) output.dims = editor.fact(output.name).dims;
  }
  return source;
}

Source cut_model(Source source, const std::vector<std::string>& from, const std::vector<std::string>& to) {
  if (from.empty() && to.empty()) return source;
  SourceGraph& graph = source.graph;
  std::vector<ValueInfo> inputs = declare_tensors(source, from);
  if (!to.empty()) graph.outputs = declare_tensors(source, to);
  const auto is_cut = [&](const std::string& name) { return std::ranges::count(from, name) > 0; };
  for (SourceNode& node : graph.nodes) {
    for (std::string& name : node.outputs) {
      if (is_cut(name)) name += " (unused)";  // the node may have other outputs that are needed
    }
  }
  std::vector<SourceNode> nodes;
  std::unordered_set<std::string> read;
  for (const int index : needed_nodes(graph)) {
    for (std::string& name : names_read_by(nodes.emplace_back(graph.nodes[index])))
      read.insert(std::move(name));
  }
  for (const ValueInfo& output : graph.outputs) read.insert(output.name);
  for (const std::string& name : from) {
    if (!read.contains(name))
      fail(ErrorKind::bad_input, "no output depends on '{}'; cut at an earlier tensor", name);
  }
  for (const ValueInfo& input : graph.inputs) {
    if (read.contains(input.name) && !is_cut(input.name)) inputs.push_back(input);
  }
  std::erase_if(graph.initializers, [&](const StoredTensor& weight) {
    return is_cut(weight.name) || !read.contains(weight.name);
  });
  graph.nodes = std::move(nodes);
  graph.inputs = std::move(inputs);
  return source;
}

Source append_argmax(Source source, const std::string& output, int64_t axis) {
  ValueInfo& port = port_named(source.graph.outputs, output, "output");
  const int rank = port.dims ? static_cast<int>(port.dims->size()) : 0;
  const int reduced = simplify::axis_within(axis, rank);
  if (reduced < 0)
    fail(ErrorKind::bad_input, "output '{}' has {} axes, so {} is not one of them", output, rank, axis);
  simplify::Editor editor(source);
  const bool is_read_inside = std::ranges::any_of(editor.readers(output), [&](const SourceNode* reader) {
    return std::ranges::count(names_read_by(*reader), output) > std::ranges::count(reader->inputs, output);
  });
  if (editor.producer(output) == nullptr || is_read_inside || port.type == ElementType::boolean) {
    fail(ErrorKind::bad_input, "output '{}' must hold numbers, come from a node and be read by no subgraph",
         output);
  }
  const std::string scores = editor.new_name(output + "_scores");
  for (SourceNode& node : source.graph.nodes) {
    std::ranges::replace(node.inputs, output, scores);
    std::ranges::replace(node.outputs, output, scores);
  }
  source.graph.nodes.push_back(
      {"ArgMax", {scores}, {output}, {{"axis", int64_t{reduced}}, {"keepdims", int64_t{0}}}});
  port.type = ElementType::i64;
  port.dims->erase(port.dims->begin() + reduced);
  return source;
}

}  // namespace outpace::onnx
