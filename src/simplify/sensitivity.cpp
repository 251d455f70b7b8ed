#include "simplify/sensitivity.h"

namespace outpace::onnx::simplify {
namespace {

constexpr size_t kMostSearchedValues = 1000;

// Whether the operator has a step, a pole, a period or the end of its domain at some value of `operand`.
bool magnifies(const SourceNode& node, const std::string& operand) {
  if (is_op(&node, {"Div"})) return input_name(node, 1) == operand;
  if (is_op(&node, {"Cast"})) {
    const auto type = static_cast<ElementType>(integer_or(node, "to", 0));
    return type != ElementType::f32 && type != ElementType::f16 && type != ElementType::bf16 &&
           type != ElementType::f64;
  }
  // An operator of another domain, or one with a subgraph, may do anything.
  return !node.domain.empty() || is_op(&node, {"Floor",
                                               "Ceil",
                                               "Round",
                                               "Sign",
                                               "Mod",
                                               "Equal",
                                               "Less",
                                               "LessOrEqual",
                                               "Greater",
                                               "GreaterOrEqual",
                                               "ThresholdedRelu",
                                               "Shrink",
                                               "CastLike",
                                               "BitCast",
                                               "QuantizeLinear",
                                               "DynamicQuantizeLinear",
                                               "ArgMax",
                                               "ArgMin",
                                               "Hardmax",
                                               "TopK",
                                               "Unique",
                                               "NonZero",
                                               "NonMaxSuppression",
                                               "Reciprocal",
                                               "Sqrt",
                                               "Pow",
                                               "Log",
                                               "Log1p",
                                               "ReduceLogSum",
                                               "LpNormalization",
                                               "Sin",
                                               "Cos",
                                               "Tan",
                                               "Asin",
                                               "Acos",
                                               "Acosh",
                                               "Atanh",
                                               "If",
                                               "Loop",
                                               "Scan"});
}

bool ends_search(const SourceNode& node) {
  return is_op(&node, {"LayerNormalization", "RMSNormalization", "GroupNormalization",
                       "InstanceNormalization", "Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum",
                       "Attention", "Softmax", "LogSoftmax", "RNN", "GRU", "LSTM", "Shape", "Size"});
}

}  // namespace

bool is_sensitive(const Editor& editor, const std::string& value) {
  std::vector<std::string> pending = {value};
  std::unordered_set<std::string> seen = {value};
  while (!pending.empty() && seen.size() <= kMostSearchedValues) {
    const std::string operand = std::move(pending.back());
    pending.pop_back();
    for (const SourceNode* reader : editor.readers(operand)) {
      if (magnifies(*reader, operand)) return true;
      if (ends_search(*reader)) continue;
      for (const std::string& result : reader->outputs) {
        if (!result.empty() && seen.insert(result).second) pending.push_back(result);
      }
    }
  }
  return !pending.empty();
}

}  // namespace outpace::onnx::simplify
