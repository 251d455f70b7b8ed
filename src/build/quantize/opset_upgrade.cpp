#include "build/quantize/opset_upgrade.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "build/quantize/graph_writer.h"
#include "simplify/node_traits.h"

namespace outpace {
namespace {

using onnx::simplify::attribute_or;
using onnx::simplify::integer_or;
using onnx::simplify::is_op;

[[noreturn]] void refuse(std::string_view cause, int64_t opset) {
  fail(ErrorKind::unsupported,
       "the result needs opset {}, to which the model cannot be raised because of its {}. Export it at that "
       "opset, or convert it with onnx.version_converter.",
       opset, cause);
}

class Upgrade {
 public:
  Upgrade(const onnx::Source& source, int64_t from, int64_t to) : names_(source), from_(from), to_(to) {}

  onnx::SourceGraph of(onnx::SourceGraph graph) {
    for (onnx::SourceNode& node : std::exchange(graph.nodes, {})) {
      for (auto& [name, attribute] : node.attributes) {
        if (const auto* inner = std::get_if<onnx::Subgraph>(&attribute))
          attribute = std::make_shared<const onnx::SourceGraph>(of(**inner));
      }
      if (passes(13) && is_op(&node, {"Softmax", "LogSoftmax", "Hardmax"}) &&
          integer_or(node, "axis", 1) != -1) {
        add_over_flattened(std::move(node), graph);
      } else {
        if (node.domain.empty()) respell(node, graph);
        graph.nodes.push_back(std::move(node));
      }
    }
    return graph;
  }

 private:
  bool passes(int64_t opset) const { return from_ < opset && opset <= to_; }

  void add_over_flattened(onnx::SourceNode node, onnx::SourceGraph& graph) {
    const std::string x = node.inputs.at(0), y = node.outputs.at(0);
    const std::string shape = names_.new_name(x), flat = names_.new_name(x), flat_result = names_.new_name(y);
    graph.nodes.insert(graph.nodes.end(), {{"Shape", {x}, {shape}},
                                           {"Flatten", {x}, {flat}, {{"axis", integer_or(node, "axis", 1)}}},
                                           {node.op_type, {flat}, {flat_result}, {}, node.name},
                                           {"Reshape", {flat_result, shape}, {y}}});
  }

  void respell(onnx::SourceNode& node, onnx::SourceGraph& graph) {
    const auto to_input = [&](const char* name) {
      const Shape values = attribute_or(node, name, Shape());
      if (node.attributes.erase(name) == 0) return;
      node.inputs.push_back(names_.new_name(name));
      const Tensor tensor = Tensor::of_integers({std::ssize(values)}, values);
      graph.nodes.push_back(
          {"Constant", {}, {node.inputs.back()}, {{"value", onnx::StoredTensor::of("", tensor)}}});
    };
    if (passes(12) && node.op_type == "Dropout") node.attributes.erase("ratio");
    if (passes(13) && is_op(&node, {"Squeeze", "Unsqueeze", "ReduceSum"})) to_input("axes");
    if (passes(13) && node.op_type == "Split") to_input("split");
    if (passes(16) && node.op_type == "RoiAlign")
      node.attributes["coordinate_transformation_mode"] = std::string("output_half_pixel");
    if (passes(18) && node.op_type.starts_with("Reduce")) to_input("axes");
    if (passes(18) && node.op_type == "Split" && onnx::simplify::input_name(node, 1).empty())
      node.attributes["num_outputs"] = std::ssize(node.outputs);
    if (passes(20) && node.op_type == "GridSample") {
      const auto mode = attribute_or<std::string>(node, "mode", "bilinear");
      node.attributes["mode"] = mode.starts_with("bi") ? mode.substr(2) : mode;
    }
    if ((passes(20) && node.op_type == "DFT") || (passes(21) && node.op_type == "GroupNormalization") ||
        (passes(13) &&
         attribute_or<std::string>(node, "coordinate_transformation_mode", "") == "tf_half_pixel_for_nn"))
      refuse(fmt::format("{} '{}'", node.op_type, onnx::display_name(node)), to_);
  }

  GraphWriter names_;
  int64_t from_, to_;
};

}  // namespace

onnx::Source upgraded(onnx::Source source, int64_t opset) {
  constexpr int64_t kOldest = 11, kIrVersion = 10;
  const int64_t from = source.opsets.contains("") ? source.opsets.at("") : opset;
  if (from >= opset) return source;
  if (from < kOldest || !source.functions.empty())
    refuse(source.functions.empty() ? "age" : "functions", opset);
  source.graph = Upgrade(source, from, opset).of(source.graph);
  source.opsets[""] = opset;
  source.ir_version = std::max(source.ir_version, kIrVersion);
  return source;
}

}  // namespace outpace
