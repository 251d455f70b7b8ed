#include "report/explain/generated_kernels.h"

#include <algorithm>
#include <cctype>
#include <span>
#include <string>
#include <vector>

namespace outpace {
namespace {

using Words = std::vector<std::string>;

struct Spelling {
  std::string_view operations;
  std::vector<std::string_view> op_types;
};

// What does not simply abbreviate an operator's name. The longest come first.
const std::vector<Spelling>& spellings() {
  static const std::vector<Spelling> table = {
      {"MeanSubMulMeanAddSqrtDivMul", {"LayerNormalization", "InstanceNormalization", "GroupNormalization"}},
      {"MaxrSubExpSumDiv", {"Softmax"}},
      {"NegExpAddDiv", {"Sigmoid"}},
      {"MulSum", {"ReduceSum", "MatMul", "Gemm"}},
      {"Corr", {"Conv"}},
      {"Fc", {"MatMul", "Gemm"}},
      {"Maxr", {"ReduceMax"}},
      {"Minr", {"ReduceMin"}},
      {"Mean", {"ReduceMean", "GlobalAveragePool"}},
      {"Sum", {"ReduceSum"}},
      {"Gtr", {"Greater"}},
      {"Lt", {"Less"}},
      {"Eql", {"Equal"}},
      {"Sele", {"Where"}},
      {"Repl", {"Expand", "Tile"}},
      {"Iota", {"Range"}},
      {"Silu", {"Sigmoid"}},
      {"Slic", {"Slice", "Split"}},
      {"Gnor", {"GroupNormalization"}},
      {"Inor", {"InstanceNormalization"}},
      {"Topk", {"TopK"}},
      {"Isna", {"IsNaN"}}};
  return table;
}

Words words_of(std::string_view text) {
  Words words;
  for (const char letter : text) {
    if (words.empty() || std::isupper(static_cast<unsigned char>(letter)) != 0) words.emplace_back();
    words.back() += letter;
  }
  return words;
}

Words operations_of(std::string_view kernel) {
  constexpr std::string_view kPrefix = "__myl_";
  if (kernel.starts_with("_gemm_mha") || kernel.starts_with("_gemv_mha")) return {"Fc", "Softmax", "Fc"};
  if (!kernel.starts_with(kPrefix)) return {};
  kernel.remove_prefix(kPrefix.size());
  return words_of(kernel.substr(0, kernel.find('_')));
}

// Some releases keep three letters of an operation, and others four.
bool abbreviates(std::string_view operation, std::string_view word) {
  constexpr size_t kFewestLetters = 3;
  return operation == word || (operation.size() >= kFewestLetters && word.starts_with(operation));
}

// Those that an abbreviation would find by chance, as Con finds Conv, Max MaxPool and Exp Expand.
bool is_false_friend(std::string_view op_type) {
  return op_type.starts_with("Conv") || op_type.starts_with("MaxPool") || op_type == "Expand";
}

// How many of the operations were taken for one node.
size_t take_spelled(std::span<const std::string> operations,
                    const std::function<bool(const OpTypeTest&)>& take) {
  for (const Spelling& spelling : spellings()) {
    const Words words = words_of(spelling.operations);
    const auto fits = [&](std::string_view type) { return std::ranges::count(spelling.op_types, type) > 0; };
    if (words.size() <= operations.size() &&
        std::ranges::equal(operations.first(words.size()), words, abbreviates) && take(fits)) {
      return words.size();
    }
  }
  return 0;
}

}  // namespace

void take_generated_operations(std::string_view kernel, const std::function<bool(const OpTypeTest&)>& take) {
  const Words operations = operations_of(kernel);
  for (size_t at = 0; at < operations.size();) {
    const size_t taken = take_spelled(std::span(operations).subspan(at), take);
    if (taken == 0)
      take(
          [&](std::string_view type) { return abbreviates(operations[at], type) && !is_false_friend(type); });
    at += std::max<size_t>(taken, 1);
  }
}

bool only_moves(std::string_view kernel) {
  constexpr std::string_view kMoves[] = {"Transpose", "Move", "Reshape", "Cast"};
  const Words operations = operations_of(kernel);
  return !operations.empty() && std::ranges::all_of(operations, [&](const std::string& operation) {
    return std::ranges::any_of(kMoves, [&](std::string_view move) { return abbreviates(operation, move); });
  });
}

}  // namespace outpace
