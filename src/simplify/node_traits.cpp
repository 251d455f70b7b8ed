#include "simplify/node_traits.h"

#include <algorithm>

namespace outpace::onnx::simplify {

bool is_op(const SourceNode* node, std::initializer_list<std::string_view> op_types) {
  return node != nullptr && node->domain.empty() &&
         std::find(op_types.begin(), op_types.end(), node->op_type) != op_types.end();
}

bool is_elementwise(const SourceNode& node) {
  constexpr std::string_view kNames =
      " Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast"
      " Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish"
      " Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu"
      " Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh"
      " ThresholdedRelu Where Xor ";
  return node.domain.empty() && kNames.find(" " + node.op_type + " ") != std::string_view::npos;
}

bool is_reduction(const SourceNode& node) {
  return node.domain.empty() && node.op_type.starts_with("Reduce");
}

bool only_reshapes(const SourceNode* node) {
  return is_op(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze"});
}

bool is_random(const SourceNode& node) {
  return node.op_type.starts_with("Random") || is_op(&node, {"Bernoulli", "Multinomial", "Dropout"});
}

const std::string& input_name(const SourceNode& node, size_t index) {
  static const std::string omitted;
  return index < node.inputs.size() ? node.inputs[index] : omitted;
}

}  // namespace outpace::onnx::simplify
