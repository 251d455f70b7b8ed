#pragma once

#include <map>
#include <string_view>
#include <variant>

#include "onnx/import/ops/op_node.h"

namespace outpace::onnx {

// The opsets whose rules the operators' functions follow. A node of an older one is respelled for them.
constexpr int kOldestOpset = 7;
constexpr int kNewestOpset = 29;

// Builds one node's result or results. A function may return more than the node has outputs.
using OpFunction = std::variant<Value (*)(const OpNode&), Bindings (*)(const OpNode&)>;
using OpTable = std::map<std::string_view, OpFunction>;

// The operators of each domain: the union of the families below, each listed at the end of its own file.
// ONNX's default domain has the empty name.
const std::map<std::string_view, OpTable>& op_tables();

// TensorRT's and MMDeploy's plug-ins. TensorRT finds them by name alone, so files put them in any domain.
const OpTable& plugin_ops();

const OpFunction* find_operator(const SourceNode& node);  // null if it is unknown

Bindings apply_function(const OpFunction& function, const OpNode& node);

// The first result of an operator of the default domain, for another that is written in it.
Value as_standard(std::string_view op_type, const OpNode& node);

// Applies an operator of the default domain to a node from before kOldestOpset.
Bindings apply_respelled(std::string_view op_type, const OpNode& node);

OpTable activation_ops();
OpTable arithmetic_ops();
OpTable attention_ops();
OpTable control_flow_ops();
OpTable convolution_ops();
OpTable experimental_ops();
OpTable gather_ops();
OpTable generator_ops();
OpTable gguf_ops();
OpTable ngram_ops();
OpTable normalization_ops();
OpTable packing_ops();
OpTable pooling_ops();
OpTable product_ops();
OpTable quantization_ops();
OpTable trt_quantization_ops();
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

// Of ai.onnx.ml.
OpTable ml_feature_ops();
OpTable ml_model_ops();

// Of ai.onnx.preview.
OpTable preview_ops();

// Of ai.outpace.
OpTable assertion_ops();

// Of com.microsoft.
OpTable microsoft_attention_ops();
OpTable microsoft_block_ops();
OpTable microsoft_fused_ops();
OpTable microsoft_quantized_ops();
OpTable microsoft_recurrent_ops();

// Of com.microsoft.nchwc.
OpTable nchwc_ops();

// The families of plugin_ops.
OpTable plugin_detection_ops();
OpTable plugin_layer_ops();
OpTable plugin_sampling_ops();

}  // namespace outpace::onnx
