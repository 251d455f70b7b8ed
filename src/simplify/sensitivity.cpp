#include "simplify/sensitivity.h"

namespace outpace::onnx::simplify {
namespace {

constexpr size_t kMostSearchedValues = 1000;

bool has_jumps(const SourceNode& node) {
  if (is_op(&node, {"Cast"})) {
    const std::optional<DType> type = dtype_of(static_cast<ElementType>(integer_or(node, "to", 0)));
    return !type || !is_float(*type);
  }
  const bool rounds = is_op(&node, {"Floor", "Ceil", "Round", "Mod", "CastLike", "BitCast", "QuantizeLinear",
                                    "DynamicQuantizeLinear"});
  const bool compares = is_op(&node, {"Sign", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual",
                                      "ThresholdedRelu", "Shrink"});
  const bool selects =
      is_op(&node, {"ArgMax", "ArgMin", "Hardmax", "TopK", "Unique", "NonZero", "NonMaxSuppression"});
  return rounds || compares || selects;
}

// Whether the operator has a jump, a pole, a period or the end of its domain at some value of `operand`.
bool magnifies(const SourceNode& node, const std::string& operand) {
  // An operator of another domain, or one with a subgraph, may do anything.
  if (!node.domain.empty() || is_op(&node, {"If", "Loop", "Scan"})) return true;
  if (is_op(&node, {"Div"})) return input_name(node, 1) == operand;
  return has_jumps(node) ||
         is_op(&node, {"Reciprocal", "Sqrt", "Pow", "Log", "Log1p", "ReduceLogSum", "LpNormalization", "Sin",
                       "Cos", "Tan", "Asin", "Acos", "Acosh", "Atanh"});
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
