#include "onnx/import/ops/activation.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/quantization.h"
#include "onnx/import/ops/table.h"

// Operators on 8-bit numbers, as onnxruntime's quantizers and optimizer write them.
namespace outpace::onnx {
namespace {

Value plus_bias(const OpNode& node, Value y, int index) {
  return node.has_input(index) ? y + node.input(index) : y;
}

Value product_to_floats(const OpNode& node) {
  const Value sums = integer_matmul(node.context(), {node.input(0), node.optional_input(4)},
                                    {node.input(1), node.optional_input(5)});
  const Value scale = node.input(2) * node.input(3);
  return plus_bias(node, cast(cast(sums, DType::f32) * widened(scale), scale.dtype()), 6);
}

Value dynamically_quantized_product(const OpNode& node) {
  const Integers weights = {node.input(1), node.optional_input(3)};
  return plus_bias(node, dynamically_quantized_matmul(node.context(), node.input(0), weights, node.input(2)),
                   4);
}

// The QLinear operators follow a tensor with its scale and its zero point, and give those of the result.
Value real_input(const OpNode& node, int index) {
  const Value x = node.input(index);
  const Value steps = Integers{x, node.optional_input(index + 2)}.centered();
  return reshape(steps * node.input(index + 1), x.shape());
}

Bindings quantized_result(const OpNode& node, Value y, int scale_index, DType dtype) {
  const Value zero_point = node.optional_input(scale_index + 1).value_or(node.builder().scalar(dtype, 0));
  return {quantized(y / reshape(node.input(scale_index), {}), reshape(zero_point, {}),
                    element_type_of(zero_point.dtype()), true)};
}

template <Op op>
Bindings quantized_binary(const OpNode& node) {
  return quantized_result(node, map(op, {real_input(node, 0), real_input(node, 3)}), 6,
                          node.input(0).dtype());
}

template <Value (*function)(const OpNode& node, Value x)>
Bindings quantized_unary(const OpNode& node) {
  return quantized_result(node, function(node, real_input(node, 0)), 3, node.input(0).dtype());
}

Value sigmoid_of(const OpNode& /*node*/, Value x) { return map(Op::sigmoid, {x}); }

Value leaky_relu_of(const OpNode& node, Value x) { return leaky_relu(x, node.real("alpha", 0.01F)); }

Value global_average_of(const OpNode& node, Value x) {
  return mean(x, node.flag("channels_last") ? axes_between(1, x.rank() - 1) : axes_between(2, x.rank()));
}

// Applies a standard operator, for which the channels of `x` come first.
Value in_layout(std::string_view op_type, const OpNode& node, Value x, bool is_channels_last) {
  const Value y = as_standard(op_type, node.with_input(0, is_channels_last ? channels_first(x) : x));
  return is_channels_last ? channels_last(y) : y;
}

Value window_average_of(const OpNode& node, Value x) {
  return in_layout("AveragePool", node, x, node.flag("channels_last"));
}

Value channels_last_max_pool(const OpNode& node) { return in_layout("MaxPool", node, node.input(0), true); }

Value quantized_convolution_in_any_layout(const OpNode& node) {
  return in_layout("QLinearConv", node, node.input(0), node.flag("channels_last"));
}

// onnxruntime takes the result to have a whole number of steps.
Bindings quantized_softmax(const OpNode& node) {
  const int opset = node.required<int64_t>("opset") < 13 ? 12 : 13;
  const Value shares = as_standard("Softmax", node.with_inputs({real_input(node, 0)}).at_opset(opset));
  const Value steps = shares * map(Op::floor, {1.0 / reshape(node.input(3), {})});
  return quantized_result(node.with_input(3, scalar_like(steps, 1)), steps, 3, node.input(0).dtype());
}

Bindings quantized_selection(const OpNode& node) {
  return quantized_result(node, select(node.input(0), real_input(node, 1), real_input(node, 4)), 7,
                          node.input(1).dtype());
}

// Inputs 2 to 6 are the tables, the gain and the bias. Their scales follow the mask, and then their zero
// points.
Bindings quantized_embedding(const OpNode& node) {
  Bindings inputs;
  for (int index = 0; index < 8; ++index) inputs.push_back(node.binding(index));
  for (int index = 2; index < 7; ++index) {
    if (node.has_input(index))
      inputs[index] =
          Integers{node.input(index), node.optional_input(index + 11)}.centered() * node.input(index + 6);
  }
  return apply_function(microsoft_fused_ops().at("EmbedLayerNormalization"), node.with_inputs(inputs));
}

Bindings quantized_concat(const OpNode& node) {
  std::vector<Value> parts = {real_input(node, 2)};
  for (int index = 5; index < node.input_count(); index += 3) parts.push_back(real_input(node, index));
  const int axis = resolve_axis(node.required<int64_t>("axis"), parts[0].rank());
  return quantized_result(node, concat(parts, axis), 0, node.input(1).dtype());
}

Bindings quantized_gemm(const OpNode& node) {
  const auto operand = [&](int index, std::string_view flag) {
    const Value x = node.input(index);
    return Integers{node.flag(flag) ? transposed(x) : x, node.optional_input(index + 2)};
  };
  Value sums = integer_matmul(node.context(), operand(0, "transA"), operand(3, "transB"));
  if (node.has_input(6)) sums = sums + node.input(6);
  const Value y = cast(sums, DType::f32) * (node.input(1) * node.input(4) * node.real("alpha", 1));
  if (!node.has_input(7)) return {y};
  return quantized_result(node, y, 7, node.input(0).dtype());
}

}  // namespace

OpTable microsoft_quantized_ops() {
  return {
      {"DequantizeLinear", quantization_ops().at("DequantizeLinear")},
      {"DynamicQuantizeMatMul", dynamically_quantized_product},
      {"MatMulIntegerToFloat", product_to_floats},
      {"NhwcMaxPool", channels_last_max_pool},
      {"QEmbedLayerNormalization", quantized_embedding},
      {"QGemm", quantized_gemm},
      {"QLinearAdd", quantized_binary<Op::add>},
      {"QLinearAveragePool", quantized_unary<window_average_of>},
      {"QLinearConcat", quantized_concat},
      {"QLinearConv", quantized_convolution_in_any_layout},
      {"QLinearGlobalAveragePool", quantized_unary<global_average_of>},
      {"QLinearLeakyRelu", quantized_unary<leaky_relu_of>},
      {"QLinearMul", quantized_binary<Op::mul>},
      {"QLinearSigmoid", quantized_unary<sigmoid_of>},
      {"QLinearSoftmax", quantized_softmax},
      {"QLinearWhere", quantized_selection},
      {"QuantizeLinear", quantization_ops().at("QuantizeLinear")},
  };
}

}  // namespace outpace::onnx
