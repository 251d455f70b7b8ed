#include "engine/port_formats.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "onnx/import/importer.h"

namespace outpace {
namespace {

using onnx::ElementType;
using onnx::SourceGraph;
using onnx::ValueInfo;

constexpr double kBrightest = 255;

struct Format {
  ElementType type;
  bool is_channels_last;
};

std::vector<double> for_each_channel(const std::vector<double>& given, int64_t channels, const char* what) {
  if ((given.size() != 1 && given.size() != channels) ||
      !std::ranges::all_of(given, [](double each) { return std::isfinite(each); }))
    fail(ErrorKind::bad_input, "the {} must be one number, or one for each of the {} channels.", what,
         channels);
  return given.size() == 1 ? std::vector(channels, given[0]) : given;
}

Format parse_format(const std::string& text) {
  static const std::map<std::string, DType> kTypes = {
      {"float32", DType::f32},   {"fp32", DType::f32},  {"float16", DType::f16}, {"fp16", DType::f16},
      {"bfloat16", DType::bf16}, {"bf16", DType::bf16}, {"uint8", DType::u8}};
  const std::string words = lowercase(text);
  const size_t colon = words.find(':');
  const auto type = kTypes.find(words.substr(0, colon));
  const std::string layout = colon == std::string::npos ? "chw" : words.substr(colon + 1);
  if (type == kTypes.end() || (layout != "chw" && layout != "hwc"))
    fail(ErrorKind::bad_input,
         "'{}' is not a format. Give float32, float16, bfloat16 or uint8, perhaps followed by :chw or :hwc.",
         text);
  return {onnx::element_type_of(type->second), layout == "hwc"};
}

bool holds_floats(const ValueInfo& port) {
  return std::ranges::any_of(std::array{DType::f32, DType::f16, DType::bf16, DType::f64},
                             [&](DType dtype) { return port.type == onnx::element_type_of(dtype); });
}

std::vector<std::pair<std::string, Format>> by_port(const std::map<std::string, std::string>& given,
                                                    const std::vector<ValueInfo>& ports, const char* kind) {
  const std::vector<std::string> names = transformed(ports, [](const ValueInfo& port) { return port.name; });
  for (const auto& [name, text] : given) {
    parse_format(text);
    if (!name.empty() && std::ranges::count(names, name) == 0)
      fail(ErrorKind::bad_input, "the model has no {} '{}'. {}", kind, name, suggest_among(name, names));
  }
  std::vector<std::pair<std::string, Format>> formats;
  for (const ValueInfo& port : ports) {
    const auto found = given.find(given.contains(port.name) || !holds_floats(port) ? port.name : "");
    if (found == given.end()) continue;
    const Format format = parse_format(found->second);
    if (format.type == port.type && !format.is_channels_last) continue;
    if (!holds_floats(port))
      fail(ErrorKind::bad_input, "{} '{}' is {}, and only one of floats can have another format.", kind,
           port.name, onnx::name_of(port.type));
    if (format.is_channels_last && (!port.dims || port.dims->size() < 3))
      fail(ErrorKind::bad_input, "{} '{}' cannot be hwc, which needs a batch, channels and a further axis.",
           kind, port.name);
    formats.emplace_back(port.name, format);
  }
  return formats;
}

// In subgraphs too, unless they have a tensor of that name themselves.
void rename(SourceGraph& graph, const std::string& from, const std::string& to) {
  for (ValueInfo& info : graph.value_infos) info.name = info.name == from ? to : info.name;
  for (onnx::SourceNode& node : graph.nodes) {
    const bool reads = std::ranges::count(onnx::names_read_by(node), from) > 0;
    std::ranges::replace(node.inputs, from, to);
    std::ranges::replace(node.outputs, from, to);
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<onnx::Subgraph>(&attribute);
      if (subgraph == nullptr || !reads) continue;
      SourceGraph inner = **subgraph;
      rename(inner, from, to);
      for (ValueInfo& output : inner.outputs) output.name = output.name == from ? to : output.name;
      *subgraph = std::make_shared<const SourceGraph>(std::move(inner));
    }
  }
}

// Nodes that each read the one before.
class Chain {
 public:
  Chain(SourceGraph& graph, std::string start, std::string stem)
      : graph_(graph), last_(std::move(start)), stem_(std::move(stem)) {}

  void add(const std::string& op_type, onnx::AttributeMap attributes = {}) {
    std::string result = fmt::format("{}/{}_{}", stem_, op_type, graph_.nodes.size());
    graph_.nodes.push_back({op_type, {std::exchange(last_, result)}, {result}, std::move(attributes)});
  }
  void add_with(const std::string& op_type, const Tensor& constant) {
    add(op_type);
    graph_.nodes.back().inputs.push_back(last_ + "_operand");
    graph_.initializers.push_back(onnx::StoredTensor::of(last_ + "_operand", constant));
  }
  void cast(ElementType type) { add("Cast", {{"to", static_cast<int64_t>(type)}}); }
  void rotate_axes(size_t rank, size_t first) {  // those after the batch, so that this one leads them
    std::vector<int64_t> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, order.begin() + static_cast<int64_t>(first), order.end());
    add("Transpose", {{"perm", order}});
  }
  void end_in(const std::string& name) { graph_.nodes.back().outputs = {name}; }

 private:
  SourceGraph& graph_;
  std::string last_, stem_;
};

void declare(ValueInfo& port, const Format& format) {
  port.type = format.type;
  if (format.is_channels_last) std::rotate(port.dims->begin() + 1, port.dims->begin() + 2, port.dims->end());
}

void require_apart(const std::vector<ValueInfo>& others, const ValueInfo& port) {
  if (std::ranges::count(others, port.name, &ValueInfo::name) > 0)
    fail(ErrorKind::bad_input, "'{}' is both an input and an output, so it cannot have another format.",
         port.name);
}

// A model that is channels-last by itself has its three or four colours at the end.
void scale_pixels(Chain& chain, const ValueInfo& port, const PixelScaling& pixels) {
  const auto channels = static_cast<int64_t>(std::max(pixels.means.size(), pixels.deviations.size()));
  Shape shape = {channels};
  if (channels > 1 && port.dims && port.dims->size() > 2 && (*port.dims)[1].extent == channels) {
    shape.resize(port.dims->size() - 1, 1);
  } else if (channels > 1 && (!port.dims || port.dims->empty() || port.dims->back().extent != channels)) {
    fail(ErrorKind::bad_input, "input '{}' does not have the {} channels of the means and deviations.",
         port.name, channels);
  }
  chain.add_with("Mul", Tensor::of(DType::f32, shape, pixels.factors(channels)));
  chain.add_with("Add", Tensor::of(DType::f32, shape, pixels.shifts(channels)));
}

void convert_input(onnx::Source& source, ValueInfo& port, const Format& format, const PixelScaling& pixels) {
  require_apart(source.graph.outputs, port);
  const std::string converted = port.name + "/as the model takes it";
  rename(source.graph, port.name, converted);
  Chain chain(source.graph, port.name, port.name);
  if (format.is_channels_last) chain.rotate_axes(port.dims->size(), port.dims->size() - 1);
  if (format.type == onnx::element_type_of(DType::u8)) {
    chain.cast(onnx::element_type_of(DType::f32));
    scale_pixels(chain, port, pixels);
  }
  chain.cast(port.type);
  chain.end_in(converted);
  declare(port, format);
}

void convert_output(SourceGraph& graph, ValueInfo& port, const Format& format) {
  require_apart(graph.inputs, port);
  if (format.type == onnx::element_type_of(DType::u8))
    fail(ErrorKind::bad_input, "output '{}' cannot be uint8. Give float16.", port.name);
  const std::string computed = port.name + "/as the model gives it";
  rename(graph, port.name, computed);
  for (onnx::StoredTensor& stored : graph.initializers)
    stored.name = stored.name == port.name ? computed : stored.name;
  Chain chain(graph, computed, port.name);
  if (format.is_channels_last) chain.rotate_axes(port.dims->size(), 2);
  chain.cast(format.type);
  chain.end_in(port.name);
  declare(port, format);
}

}  // namespace

std::vector<double> PixelScaling::factors(int64_t channels) const {
  std::vector<double> all = for_each_channel(deviations, channels, "deviations");
  for (double& each : all) each = white / kBrightest / each;
  if (!std::ranges::all_of(all, [](double each) { return std::isfinite(each) && each > 0; }))
    fail(ErrorKind::bad_input, "the deviations and the value of white must be above zero.");
  return all;
}

std::vector<double> PixelScaling::shifts(int64_t channels) const {
  std::vector<double> all = for_each_channel(means, channels, "means");
  const std::vector<double> divisors = for_each_channel(deviations, channels, "deviations");
  for (int64_t i = 0; i < channels; ++i) all[i] /= -divisors[i];
  return all;
}

void apply_formats(ModelFile& model, const PortFormats& formats) {
  if (formats.inputs.empty() && formats.outputs.empty()) return;
  SourceGraph& graph = model.source.graph;
  const size_t nodes = graph.nodes.size();
  const std::vector<ValueInfo> inputs = onnx::declared_inputs(model.source), outputs = graph.outputs;
  for (const auto& [name, format] : by_port(formats.inputs, inputs, "input"))
    convert_input(model.source, *std::ranges::find(graph.inputs, name, &ValueInfo::name), format,
                  formats.pixels);
  for (const auto& [name, format] : by_port(formats.outputs, outputs, "output"))
    convert_output(graph, *std::ranges::find(graph.outputs, name, &ValueInfo::name), format);
  if (model.saved && graph.nodes.size() > nodes)
    fail(ErrorKind::bad_input,
         "an engine file keeps the formats that it was built with. Give others with its ONNX file.");
}

}  // namespace outpace
