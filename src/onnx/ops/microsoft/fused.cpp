#include "onnx/ops/activation.h"
#include "onnx/ops/helpers.h"
#include "onnx/ops/index_checks.h"
#include "onnx/ops/table.h"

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

Value as_standard(const OpNode& node, std::string_view op_type) {
  return std::get<Value (*)(const OpNode&)>(op_tables().at("").at(op_type))(node);
}

Value activated(const OpNode& node, Value x, const std::vector<double>& parameters) {
  const std::string_view name =
      node.choice("activation", {"", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"});
  if (name.empty()) return x;
  if (name == "Relu") return maximum(x, 0);
  if (name == "Tanh" || name == "Sigmoid") return map(name == "Tanh" ? Op::tanh : Op::sigmoid, {x});
  require(parameters.size() >= (name == "LeakyRelu" ? 1 : 2), "{} lacks its parameters", name);
  if (name == "LeakyRelu") return leaky_relu(x, parameters[0]);
  return (name == "Clip" ? clamp : hard_sigmoid)(x, parameters[0], parameters[1]);
}

Value fused_convolution(const OpNode& node) {
  std::vector<double> parameters;
  if (const auto* given = node.find<std::vector<float>>("activation_params"))
    parameters.assign(given->begin(), given->end());
  return activated(node, plus_input(node, as_standard(node, "Conv"), 3), parameters);
}

Value fused_gemm(const OpNode& node) {
  std::vector<double> parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta"}) {
    if (const auto* given = node.find<float>(name)) parameters.push_back(*given);
  }
  return activated(node, as_standard(node, "Gemm"), parameters);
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
  if (node.has_output(1) || node.has_output(2)) refuse("the statistics for training are not implemented");
  const Value sum = plus_input(node, node.input(0), centered ? 4 : 3) + node.input(1);
  return {normalized(node, sum, 2, centered), Absent{}, Absent{}, sum};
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
      {"BiasGelu", biased_gelu<Op::gelu>},
      {"EmbedLayerNormalization", embedding_normalization},
      {"FastGelu", biased_gelu<Op::gelu_tanh>},
      {"FusedConv", fused_convolution},
      {"FusedGemm", fused_gemm},
      {"FusedMatMul", fused_product},
      {"Gelu", biased_gelu<Op::gelu>},
      {"QuickGelu", quick_gelu},
      {"SkipLayerNormalization", skip_normalization<true>},
      {"SkipSimplifiedLayerNormalization", skip_normalization<false>},
  };
}

}  // namespace outpace::onnx
