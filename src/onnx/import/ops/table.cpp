#include "onnx/import/ops/table.h"

#include "onnx/import/ops/selection.h"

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
      {"", union_of({activation_ops,    arithmetic_ops, attention_ops, control_flow_ops, convolution_ops,
                     experimental_ops,  gather_ops,     generator_ops, gguf_ops,         ngram_ops,
                     normalization_ops, packing_ops,    pooling_ops,   product_ops,      quantization_ops,
                     random_ops,        recurrent_ops,  reduction_ops, region_ops,       resize_ops,
                     sampling_ops,      scatter_ops,    selection_ops, sequence_ops,     shape_ops,
                     signal_ops,        slicing_ops})},
      {"ai.onnx.ml", union_of({ml_feature_ops, ml_model_ops})},
      {"ai.onnx.preview", preview_ops()},
      {"ai.outpace", assertion_ops()},
      {"com.microsoft", union_of({microsoft_attention_ops, microsoft_block_ops, microsoft_fused_ops,
                                  microsoft_quantized_ops, microsoft_recurrent_ops})},
      {"com.microsoft.nchwc", nchwc_ops()},
      {"trt", trt_quantization_ops()},
  };
  return kTables;
}

const OpTable& plugin_ops() {
  static const OpTable kTable = union_of({plugin_detection_ops, plugin_layer_ops, plugin_sampling_ops});
  return kTable;
}

const OpFunction* find_operator(const SourceNode& node) {
  const auto look_in = [&](const OpTable& table) {
    const auto entry = table.find(node.op_type);
    return entry == table.end() ? nullptr : &entry->second;
  };
  const auto table = op_tables().find(node.domain);
  const OpFunction* own = table == op_tables().end() ? nullptr : look_in(table->second);
  return own != nullptr ? own : look_in(plugin_ops());
}

Bindings apply_function(const OpFunction& function, const OpNode& node) {
  return std::visit([&](auto pointer) { return Bindings{pointer(node)}; }, function);
}

Value as_standard(std::string_view op_type, const OpNode& node) {
  return tensor_of(apply_function(op_tables().at("").at(op_type), node)[0]);
}

}  // namespace outpace::onnx
