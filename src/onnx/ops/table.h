#pragma once

#include <map>
#include <string_view>
#include <variant>

#include "onnx/ops/op_node.h"

namespace outpace::onnx {

// The opsets whose rules every operator follows.
constexpr int kOldestOpset = 7;
constexpr int kNewestOpset = 28;

// Builds one node's result or results. A function may return more than the node has outputs.
using OpFunction = std::variant<Value (*)(const OpNode&), Bindings (*)(const OpNode&)>;
using OpTable = std::map<std::string_view, OpFunction>;

// The operators of each domain: the union of the families below, each listed at the end of its own file.
// ONNX's default domain has the empty name.
const std::map<std::string_view, OpTable>& op_tables();

const OpFunction* find_operator(const SourceNode& node);  // null if it is unknown

// The oldest opset whose rules for an operator of the default domain are followed.
int oldest_opset_of(std::string_view op_type);

OpTable activation_ops();
OpTable arithmetic_ops();
OpTable attention_ops();
OpTable control_flow_ops();
OpTable convolution_ops();
OpTable gather_ops();
OpTable generator_ops();
OpTable ngram_ops();
OpTable normalization_ops();
OpTable pooling_ops();
OpTable product_ops();
OpTable quantization_ops();
OpTable random_ops();
OpTable recurrent_ops();
OpTable reduction_ops();
OpTable region_ops();
OpTable resize_ops();
OpTable sampling_ops();
OpTable scatter_ops();
OpTable sequence_ops();
OpTable shape_ops();
OpTable signal_ops();
OpTable slicing_ops();

// Of ai.onnx.preview.
OpTable preview_ops();

// Of ai.outpace.
OpTable assertion_ops();

// Of com.microsoft.
OpTable microsoft_attention_ops();
OpTable microsoft_fused_ops();
OpTable microsoft_quantized_ops();

}  // namespace outpace::onnx
