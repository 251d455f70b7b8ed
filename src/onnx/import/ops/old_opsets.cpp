#include <algorithm>
#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

// How operators were spelled before opset 7. Each function hands a respelled node to the operator's own.
namespace outpace::onnx {
namespace {

using Respelling = Bindings (*)(const OpFunction& function, const OpNode& node);

// The second operand's axes line up with the first's from `axis` on, and not with its last.
Bindings old_binary(const OpFunction& function, const OpNode& node) {
  const Value left = node.input(0), right = node.input(1);
  const auto* given = node.find<int64_t>("axis");
  if (!node.flag("broadcast") || given == nullptr || element_count(right.shape()) == 1)
    return apply_function(function, node);
  const int trailing = left.rank() - resolve_axis(*given, left.rank()) - right.rank();
  require(trailing >= 0, "the second input does not fit the first from axis {} on", *given);
  return apply_function(function,
                        node.with_input(1, reshape(right, joined({right.shape(), Shape(trailing, 1)}))));
}

// A vector has a slope for each channel.
Bindings old_prelu(const OpFunction& function, const OpNode& node) {
  const Value x = node.input(0), slopes = node.input(1);
  const bool by_channel = slopes.rank() == 1 && x.rank() > 1 && slopes.extent(0) == x.extent(1);
  return apply_function(function, by_channel ? node.with_input(1, along_axis(slopes, 1, x.rank())) : node);
}

Bindings old_dropout(const OpFunction& function, const OpNode& node) {
  if (node.flag("is_test", true)) return apply_function(function, node);
  const Value x = node.input(0);
  const Value ratio = scalar_like(x, node.real("ratio", 0.5F)),
              trains = node.builder().scalar(DType::boolean, 1);
  const Bindings results = apply_function(function, node.with_inputs({x, ratio, trains}));
  return {results[0], cast(tensor_of(results[1]), x.dtype())};
}

Bindings old_selu(const OpFunction& function, const OpNode& node) {
  const Attribute alpha = static_cast<float>(node.real("alpha", 1.6732F));
  const Attribute gamma = static_cast<float>(node.real("gamma", 1.0507F));
  return apply_function(function, node.with_attribute("alpha", alpha).with_attribute("gamma", gamma));
}

// The type is named as TensorProto's enumerators are.
Bindings old_cast(const OpFunction& function, const OpNode& node) {
  static const std::vector<std::string_view> kNames = {"UNDEFINED", "FLOAT",  "UINT8",  "INT8",   "UINT16",
                                                       "INT16",     "INT32",  "INT64",  "STRING", "BOOL",
                                                       "FLOAT16",   "DOUBLE", "UINT32", "UINT64"};
  const std::string& name = node.required<std::string>("to");
  const auto found = std::ranges::find(kNames, name);
  require(found != kNames.end(), "'{}' names no type", name);
  const Attribute type = int64_t{found - kNames.begin()};
  return apply_function(function, node.with_attribute("to", type));
}

Bindings old_concat(const OpFunction& function, const OpNode& node) {
  const Attribute axis = node.integer("axis", 1);
  return apply_function(function, node.with_attribute("axis", axis));
}

Bindings old_lp_pool(const OpFunction& function, const OpNode& node) {
  const double order = node.real("p", 2);
  if (order != std::trunc(order) || std::abs(order) > INT32_MAX)
    refuse("a p of {} is not implemented", order);
  const Attribute whole = static_cast<int64_t>(order);
  return apply_function(function, node.with_attribute("p", whole));
}

Bindings old_pad(const OpFunction& function, const OpNode& node) {
  const Attribute pads = node.required<Shape>("paddings");
  return apply_function(function, node.with_attribute("pads", pads));
}

Bindings old_reshape(const OpFunction& function, const OpNode& node) {
  return apply_function(function,
                        node.with_input(1, integer_vector(node.builder(), node.integers("shape", {}))));
}

// The sizes may be an input, as they are again from opset 13.
Bindings old_split(const OpFunction& function, const OpNode& node) {
  return apply_function(function, node.has_input(1) ? node.at_opset(13) : node);
}

Bindings old_tile(const OpFunction& function, const OpNode& node) {
  const Value x = node.input(0);
  Shape repeats(x.rank(), 1);
  repeats[resolve_axis(node.known_integer(2), x.rank())] = node.known_integer(1);
  return apply_function(function, node.with_inputs({x, integer_vector(node.builder(), repeats)}));
}

Bindings old_upsample(const OpFunction& function, const OpNode& node) {
  const Attribute scales =
      std::vector<float>{1, 1, node.required<float>("height_scale"), node.required<float>("width_scale")};
  return apply_function(function, node.with_attribute("scales", scales));
}

struct OldSpelling {
  int until;  // the first opset without it
  Respelling respell;
};

const std::map<std::string_view, OldSpelling> kOldSpellings = {
    {"Add", {7, old_binary}},        {"And", {7, old_binary}},           {"Cast", {6, old_cast}},
    {"Concat", {4, old_concat}},     {"Div", {7, old_binary}},           {"Dropout", {7, old_dropout}},
    {"Equal", {7, old_binary}},      {"GlobalLpPool", {2, old_lp_pool}}, {"Greater", {7, old_binary}},
    {"Less", {7, old_binary}},       {"LpPool", {2, old_lp_pool}},       {"Mul", {7, old_binary}},
    {"Or", {7, old_binary}},         {"PRelu", {7, old_prelu}},          {"Pad", {2, old_pad}},
    {"Pow", {7, old_binary}},        {"Reshape", {5, old_reshape}},      {"Selu", {6, old_selu}},
    {"Split", {2, old_split}},       {"Sub", {7, old_binary}},           {"Tile", {6, old_tile}},
    {"Upsample", {7, old_upsample}}, {"Xor", {7, old_binary}},
};

}  // namespace

Bindings apply_respelled(std::string_view op_type, const OpNode& node) {
  // These let an operator work in place, drop an output or broadcast. None changes a valid node's results.
  for (const std::string_view name : {"consumed_inputs", "output_sequence", "broadcast"}) node.ignore(name);
  const OpFunction& function = op_tables().at("").at(op_type);
  const auto old = kOldSpellings.find(op_type);
  const bool differs = old != kOldSpellings.end() && node.opset() < old->second.until;
  return (differs ? old->second.respell : apply_function)(function, node);
}

}  // namespace outpace::onnx
