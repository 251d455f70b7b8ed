#include "onnx/import/ops/activation.h"

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {

Value leaky_relu(Value x, double alpha) { return select(less(x, 0), x * alpha, x); }

Value thresholded_relu(Value x, double alpha) { return zero_unless(less(alpha, x), x); }

Value elu(Value x, double alpha) {
  const Value wide = widened(x);
  return select(less(x, 0), cast((map(Op::exp, {wide}) - 1) * alpha, x.dtype()), x);
}

Value hard_sigmoid(Value x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Value softsign(Value x) { return x / (map(Op::abs, {x}) + 1); }

Value swish(Value x, double alpha) { return x * map(Op::sigmoid, {alpha == 1 ? x : x * alpha}); }

namespace {

Value relu_op(const OpNode& node) { return maximum(node.input(0), 0); }

Value leaky_relu_op(const OpNode& node) { return leaky_relu(node.input(0), node.real("alpha", 0.01F)); }

Value prelu_op(const OpNode& node) {
  const Value x = node.input(0);
  return select(less(x, 0), x * broadcast(node.input(1), x.shape()), x);
}

Value thresholded_relu_op(const OpNode& node) {
  return thresholded_relu(node.input(0), node.real("alpha", 1));
}

Value elu_op(const OpNode& node) { return elu(node.input(0), node.real("alpha", 1)); }

Value selu_op(const OpNode& node) {
  return elu(node.input(0), node.real("alpha", 1.6732632F)) * node.real("gamma", 1.050701F);
}

Value celu_op(const OpNode& node) {
  const Value x = widened(node.input(0));
  const double alpha = node.real("alpha", 1);
  return cast(maximum(x, 0) + minimum((map(Op::exp, {x / alpha}) - 1) * alpha, 0), node.input(0).dtype());
}

Value hard_sigmoid_op(const OpNode& node) {
  return hard_sigmoid(node.input(0), node.real("alpha", 0.2F), node.real("beta", 0.5F));
}

Value hard_swish_op(const OpNode& node) { return node.input(0) * hard_sigmoid(node.input(0), 1.0 / 6, 0.5); }

Value softsign_op(const OpNode& node) { return softsign(node.input(0)); }

Value swish_op(const OpNode& node) { return swish(node.input(0), node.real("alpha", 1)); }

Value swiglu_op(const OpNode& node) { return swish_op(node) * node.input(1); }

Value mish_op(const OpNode& node) {
  return node.input(0) * map(Op::tanh, {map(Op::softplus, {node.input(0)})});
}

Value gelu_op(const OpNode& node) {
  return map(node.choice("approximate", {"none", "tanh"}) == "tanh" ? Op::gelu_tanh : Op::gelu,
             {node.input(0)});
}

Value geglu_op(const OpNode& node) {
  require(node.input(0).shape() == node.input(1).shape(), "the gate and the values differ in shape");
  const Value gate = gelu_op(node.with_input(0, widened(node.input(0))));
  return cast(gate * widened(node.input(1)), node.input(0).dtype());
}

Value shrink_op(const OpNode& node) {
  const DType dtype = node.input(0).dtype();
  const Value x = cast(node.input(0), is_float(dtype) ? dtype : DType::f64);
  const double bias = node.real("bias", 0);
  const double threshold = node.real("lambd", 0.5F);
  return cast(select(less(x, -threshold), x + bias, zero_unless(less(threshold, x), x - bias)), dtype);
}

}  // namespace

OpTable activation_ops() {
  return {
      {"Celu", celu_op},
      {"Elu", elu_op},
      {"GeGLU", geglu_op},
      {"Gelu", gelu_op},
      {"HardSigmoid", hard_sigmoid_op},
      {"HardSwish", hard_swish_op},
      {"LeakyRelu", leaky_relu_op},
      {"Mish", mish_op},
      {"PRelu", prelu_op},
      {"Relu", relu_op},
      {"Selu", selu_op},
      {"Shrink", shrink_op},
      {"Softsign", softsign_op},
      {"SwiGLU", swiglu_op},
      {"Swish", swish_op},
      {"ThresholdedRelu", thresholded_relu_op},
  };
}

}  // namespace outpace::onnx
