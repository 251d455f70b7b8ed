#include "onnx/ops/table.h"

#include "onnx/ops/selection.h"

namespace outpace::onnx {
namespace {

OpTable union_of(std::initializer_list<OpTable (*)()> families) {
  OpTable table;
  for (const auto family : families) {
    OpTable members = family();
    table.merge(members);
    ensure(members.empty(), "an operator belongs to one family");
  }
  return table;
}

}  // namespace

const std::map<std::string_view, OpTable>& op_tables() {
  static const std::map<std::string_view, OpTable> kTables = {
      {"", union_of({activation_ops, arithmetic_ops,   attention_ops, control_flow_ops,  convolution_ops,
                     gather_ops,     generator_ops,    ngram_ops,     normalization_ops, pooling_ops,
                     product_ops,    quantization_ops, random_ops,    recurrent_ops,     reduction_ops,
                     region_ops,     resize_ops,       sampling_ops,  scatter_ops,       selection_ops,
                     sequence_ops,   shape_ops,        signal_ops,    slicing_ops})},
      {"ai.onnx.preview", preview_ops()},
      {"ai.outpace", assertion_ops()},
      {"com.microsoft", union_of({microsoft_attention_ops, microsoft_fused_ops, microsoft_quantized_ops})},
  };
  return kTables;
}

const OpFunction* find_operator(const SourceNode& node) {
  const auto table = op_tables().find(node.domain);
  if (table == op_tables().end()) return nullptr;
  const auto entry = table->second.find(node.op_type);
  return entry == table->second.end() ? nullptr : &entry->second;
}

// The others changed only by losing attributes, such as Add's `broadcast`, which are refused where they
// occur.
int oldest_opset_of(std::string_view op_type) {
  static const std::map<std::string_view, int> kChanges = {{"BatchNormalization", 7},
                                                           {"Cast", 6},
                                                           {"Concat", 4},
                                                           {"Dropout", 7},
                                                           {"GRU", 7},
                                                           {"GlobalLpPool", 2},
                                                           {"LSTM", 7},
                                                           {"LpPool", 2},
                                                           {"PRelu", 7},
                                                           {"Pad", 2},
                                                           {"RNN", 7},
                                                           {"Reshape", 5},
                                                           {"Selu", 6},
                                                           {"Split", 2},
                                                           {"Tile", 6},
                                                           {"Upsample", 7}};
  const auto found = kChanges.find(op_type);
  return found == kChanges.end() ? 1 : found->second;
}

}  // namespace outpace::onnx
