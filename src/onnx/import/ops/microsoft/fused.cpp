#include "onnx/import/ops/activation.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/slicing.h"
#include "onnx/import/ops/sliding.h"
#include "onnx/import/ops/table.h"

// What onnxruntime's optimizer fuses, taken apart again.
namespace outpace::onnx {
namespace {

Value plus_input(const OpNode& node, Value x, int index) {
  return node.has_input(index) ? x + cast(node.input(index), x.dtype()) : x;
}

template <Op op>
Value biased_gelu(const OpNode& node) {
  return map(op, {plus_input(node, node.input(0), 1)});
}

Value quick_gelu(const OpNode& node) { return swish(node.input(0), node.real("alpha", 1.702F)); }

// The node's `activation` names an operator, and `parameters` holds that one's attributes.
Value activated(const OpNode& node, const OpNode& parameters, Value x) {
  const std::string_view name = node.choice(
      "activation", {"", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "ParametricSoftplus", "Relu",
                     "ScaledTanh", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  return name.empty() ? x : as_standard(name, parameters.with_inputs({x}));
}

// The activation's parameters are a list here.
Value fused_convolution(const OpNode& node) {
  const Value y = plus_input(node, as_standard("Conv", node), 3);
  const auto* name = node.find<std::string>("activation");
  const auto* given = node.find<std::vector<float>>("activation_params");
  const auto parameter = [&](size_t index) {
    require(given != nullptr && index < given->size(), "{} lacks its parameters", *name);
    return (*given)[index];
  };
  if (name == nullptr) return y;
  if (*name == "Clip") return clamp(y, parameter(0), parameter(1));
  if (*name == "HardSigmoid") return hard_sigmoid(y, parameter(0), parameter(1));
  if (*name == "LeakyRelu") return leaky_relu(y, parameter(0));
  node.choice("activation", {"", "HardSwish", "Relu", "Sigmoid", "Tanh"});
  return activated(node, node, y);
}

Value fused_gemm(const OpNode& node) {
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"})
    node.ignore(name);
  return activated(node, node.with_attributes_after("activation_"), as_standard("Gemm", node));
}

Value product_with_gelu(const OpNode& node) {
  return map(Op::gelu_tanh, {plus_input(node, matmul(node.input(0), node.input(1)), 2)});
}

Value biased_sum(const OpNode& node) { return node.input(0) + node.input(1) + node.input(2); }

Value biased_geglu(const OpNode& node) {
  const Value x = node.input(0) + node.input(1);
  const std::vector<Value> halves = split_into(x, resolve_axis(-1, x.rank()), Shape(2, x.extent(-1) / 2));
  return halves[0] * map(Op::gelu, {halves[1]});
}

// The weights have their channels last too.
Value channels_last_convolution(const OpNode& node) {
  return channels_last(as_standard(
      "Conv",
      node.with_input(0, channels_first(node.input(0))).with_input(1, channels_first(node.input(1)))));
}

// `x` has its channels first, and the result has them where the node's input does.
Value activated_group_norm(const OpNode& node, Value x) {
  const Attribute groups = node.required<int64_t>("groups");
  const OpNode standard =
      node.with_inputs({x, cast(node.input(1), x.dtype()), cast(node.input(2), x.dtype())});
  Value y = as_standard("GroupNormalization", standard.with_attribute("num_groups", groups).at_opset(21));
  if (node.flag("activation")) y = swish(y, 1);
  return node.flag("channels_last", true) ? channels_last(y) : y;
}

Value with_channels_first(const OpNode& node, Value x) {
  return node.flag("channels_last", true) ? channels_first(x) : x;
}

Value group_norm(const OpNode& node) {
  return activated_group_norm(node, with_channels_first(node, node.input(0)));
}

Bindings skip_group_norm(const OpNode& node) {
  const Value x = with_channels_first(node, node.input(0)), skip = node.input(3);
  Value sum = x + (skip.rank() == 2 ? reshape(skip, joined({skip.shape(), {1, 1}}))
                                    : with_channels_first(node, skip));
  sum = add_channel_bias(sum, node.optional_input(4));
  return {activated_group_norm(node, sum), node.flag("channels_last", true) ? channels_last(sum) : sum};
}

Value fused_product(const OpNode& node) {
  const auto operand = [&](int index, std::string_view batch_flag, std::string_view flag) {
    Value x = node.input(index);
    if (node.flag(batch_flag)) x = move_axis(x, 0, x.rank() - 2);
    return node.flag(flag) && x.rank() > 1 ? transposed(x) : x;
  };
  return matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")) *
         node.real("alpha", 1);
}

Value normalized(const OpNode& node, Value x, int gain_index, bool centered) {
  const Value y = norm(x, {{x.rank() - 1}, node.real("epsilon", 1e-12F), centered});
  const Value scaled = y * cast(node.input(gain_index), x.dtype());
  return centered ? plus_input(node, scaled, gain_index + 1) : scaled;
}

template <bool centered>
Bindings skip_normalization(const OpNode& node) {
  const Value sum = plus_input(node, node.input(0), centered ? 4 : 3) + node.input(1);
  const Axes last = {resolve_axis(-1, sum.rank())};
  const Value wide = cast(sum, DType::f32), center = mean(wide, last);
  const Value deviation = centered ? wide - center : wide;
  const Value magnitude = map(Op::sqrt, {mean(deviation * deviation, last) + node.real("epsilon", 1e-12F)});
  return {normalized(node, sum, 2, centered),
          centered ? center : broadcast(scalar_like(wide, 0), center.shape()), 1.0 / magnitude, sum};
}

Bindings embedding_normalization(const OpNode& node) {
  node.ignore("mask_index_type");  // says whether the second output is used
  const Value tokens = node.input(0);
  require_rank(tokens, 2, "the tokens");
  const Value positions = node.has_input(8) ? checked_rows(node, node.input(3), node.input(8), "position")
                                            : slice_axis(node.input(3), 0, 0, tokens.extent(1));
  Value sum = checked_rows(node, node.input(2), tokens, "token") + positions;
  if (node.has_input(1)) sum = sum + checked_rows(node, node.input(4), node.input(1), "segment");
  const Value present = node.has_input(7) ? cast(equal(node.input(7), 1), DType::i32)
                                          : filled(node.builder(), DType::i32, tokens.shape(), 0);
  return {normalized(node, sum, 5, true), drop_axes(reduce(Op::add, present, {1}), {1}), sum};
}

}  // namespace

OpTable microsoft_fused_ops() {
  return {
      {"BiasAdd", biased_sum},
      {"BiasGelu", biased_gelu<Op::gelu>},
      {"BiasSplitGelu", biased_geglu},
      {"EmbedLayerNormalization", embedding_normalization},
      {"FastGelu", biased_gelu<Op::gelu_tanh>},
      {"FusedConv", fused_convolution},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_product},
      {"Gelu", biased_gelu<Op::gelu>},
      {"GemmFastGelu", product_with_gelu},
      {"GroupNorm", group_norm},
      {"NhwcConv", channels_last_convolution},
      {"QuickGelu", quick_gelu},
      {"SkipGroupNorm", skip_group_norm},
      {"SkipLayerNormalization", skip_normalization<true>},
      {"SkipSimplifiedLayerNormalization", skip_normalization<false>},
      {"TransposeMatMul", fused_product},
  };
}

}  // namespace outpace::onnx
