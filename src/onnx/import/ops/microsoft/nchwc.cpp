#include <algorithm>
#include <unordered_map>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

// What onnxruntime's layout optimizer writes. A tensor that is declared [N, C, H, W] holds
// [N, C / block, H, W, block], where a block is as many floats as a vector of the writer's processor: 8
// or 16.
namespace outpace::onnx {
namespace {

constexpr int64_t kShortBlock = 8, kLongBlock = 16;
constexpr std::string_view kBlockedDomain = "com.microsoft.nchwc", kBlockSizeKey = "nchwc_block_size";

// Where blocks are broadcast, the optimizer spells them out with a Reshape to [0, -1, 0, 0, block].
std::optional<int64_t> block_shown_by_reshape(const SourceGraph& graph) {
  for (const StoredTensor& tensor : graph.initializers) {
    if (tensor.type != ElementType::i64 || tensor.shape != Shape{5}) continue;
    for (const int64_t block : {kShortBlock, kLongBlock}) {
      if (tensor.data.integers() == Shape{0, -1, 0, 0, block}) return block;
    }
  }
  return std::nullopt;
}

// Whether a graph may have weights in blocks, also in a subgraph.
bool may_order_weights(const SourceGraph& graph) {
  return std::ranges::any_of(graph.nodes, [](const SourceNode& node) {
    const auto is_subgraph = [](const auto& entry) { return std::holds_alternative<Subgraph>(entry.second); };
    return (node.domain == kBlockedDomain && node.op_type == "Conv") ||
           std::ranges::any_of(node.attributes, is_subgraph);
  });
}

// Filters are padded to whole blocks, which may rule one size out.
std::optional<int64_t> block_shown_by_padding(const SourceGraph& graph) {
  std::unordered_map<std::string_view, int64_t> channels;  // of weights, and of the convolutions' results
  for (const StoredTensor& tensor : graph.initializers) {
    if (tensor.shape.size() == 4) channels[tensor.name] = tensor.shape[0];
  }
  for (const SourceNode& node : graph.nodes) {
    const size_t operand = node.op_type == "Conv" ? 1 : 0;
    if (node.domain != kBlockedDomain || node.inputs.size() <= operand || node.outputs.empty()) continue;
    const auto found = channels.find(node.inputs[operand]);
    if (found == channels.end()) continue;
    const int64_t padded = found->second;
    if (padded % kLongBlock != 0) return kShortBlock;
    const auto kept = node.attributes.find("channels");
    const auto* count = kept == node.attributes.end() ? nullptr : std::get_if<int64_t>(&kept->second);
    if (count != nullptr && *count <= padded - kShortBlock) return kLongBlock;
    if (count == nullptr) channels[node.outputs[0]] = padded;
  }
  return std::nullopt;
}

// onnxruntime takes that of the processor that it runs on, and so misreads a file from another kind.
int64_t channel_block(const OpNode& node) {
  const Source& source = node.context().source();
  for (const auto& [key, value] : source.metadata) {
    if (key != kBlockSizeKey) continue;
    require(value == "8" || value == "16", "the metadata's {} must be 8 or 16", kBlockSizeKey);
    return value == "8" ? kShortBlock : kLongBlock;
  }
  if (const std::optional<int64_t> block = block_shown_by_padding(source.graph)) return *block;
  if (const std::optional<int64_t> block = block_shown_by_reshape(source.graph)) return *block;
  if (!may_order_weights(source.graph)) return kShortBlock;  // either gives the same results
  refuse(
      "onnxruntime ordered the weights for one kind of processor, and the file does not show which. Use the "
      "original model, or save it at ORT_ENABLE_EXTENDED, or add {} to its metadata: 16 if it was written "
      "with "
      "AVX-512 or on Arm, and otherwise 8",
      kBlockSizeKey);
}

int64_t whole_blocks(int64_t channels, int64_t block) {
  require(channels % block == 0, "{} channels are not blocks of {}", channels, block);
  return channels / block;
}

Value from_channel_blocks(Value x, int64_t block) {
  require_rank(x, 4, "a tensor of blocks");
  const Shape shape = x.shape();
  const Value blocks = reshape(x, {shape[0], whole_blocks(shape[1], block), shape[2], shape[3], block});
  return reshape(permute(blocks, {0, 1, 4, 2, 3}), shape);
}

Value to_channel_blocks(Value x, int64_t block) {
  require_rank(x, 4, "a tensor of blocks");
  const Shape shape = x.shape();
  const Value blocks = reshape(x, {shape[0], whole_blocks(shape[1], block), block, shape[2], shape[3]});
  return reshape(permute(blocks, {0, 1, 3, 4, 2}), shape);
}

Value reorder_input(const OpNode& node) {
  require_rank(node.input(0), 4, "the input");
  const int64_t block = channel_block(node);
  const Value x = node.flag("channels_last") ? channels_first(node.input(0)) : node.input(0);
  return to_channel_blocks(pad_axis(x, 1, 0, round_up(x.extent(1), block) - x.extent(1)), block);
}

Value reorder_output(const OpNode& node) {
  const Value x = from_channel_blocks(node.input(0), channel_block(node));
  const Value y = slice_axis(x, 1, 0, node.required<int64_t>("channels"));
  return node.flag("channels_last") ? channels_last(y) : y;
}

// The weights hold [F / block, C / inner, H, W, inner, block]. `inner` is a block too, unless C is less. Then
// the convolution is depthwise, or its input is not in blocks.
Value blocked_convolution(const OpNode& node) {
  const int64_t block = channel_block(node);
  require_rank(node.input(1), 4, "the weights");
  const Shape shape = node.input(1).shape();
  const int64_t inner = shape[1] < block ? 1 : block;
  const Value stored = reshape(node.input(1), {whole_blocks(shape[0], block), whole_blocks(shape[1], inner),
                                               shape[2], shape[3], inner, block});
  const bool reads_blocks = inner == block || node.integer("group", 1) > 1;
  const OpNode plain =
      node.with_inputs({reads_blocks ? from_channel_blocks(node.input(0), block) : node.input(0),
                        reshape(permute(stored, {0, 5, 1, 4, 2, 3}), shape), node.binding(2),
                        node.has_input(3) ? Binding(from_channel_blocks(node.input(3), block)) : Absent{}});
  return to_channel_blocks(tensor_of(apply_function(microsoft_fused_ops().at("FusedConv"), plain)[0]), block);
}

Value in_channel_blocks(std::string_view op_type, const OpNode& node) {
  const int64_t block = channel_block(node);
  return to_channel_blocks(
      as_standard(op_type, node.with_input(0, from_channel_blocks(node.input(0), block))), block);
}

Value blocked_average_pool(const OpNode& node) { return in_channel_blocks("AveragePool", node); }
Value blocked_max_pool(const OpNode& node) { return in_channel_blocks("MaxPool", node); }
Value blocked_global_average(const OpNode& node) { return in_channel_blocks("GlobalAveragePool", node); }
Value blocked_global_max(const OpNode& node) { return in_channel_blocks("GlobalMaxPool", node); }

Value blocked_upsample(const OpNode& node) {
  const Attribute coordinates(std::string(
      node.choice("coordinate_transformation_mode", {"asymmetric", "align_corners", "half_pixel"})));
  const Attribute rounding(std::string("floor"));
  const Value scales = integer_vector(node.builder(), node.required<Shape>("scales"), DType::f32);
  const OpNode resize =
      node.with_input(2, scales).with_attribute("coordinate_transformation_mode", coordinates);
  return in_channel_blocks("Resize", resize.with_attribute("nearest_mode", rounding).at_opset(13));
}

}  // namespace

OpTable nchwc_ops() {
  return {
      {"AveragePool", blocked_average_pool},
      {"Conv", blocked_convolution},
      {"GlobalAveragePool", blocked_global_average},
      {"GlobalMaxPool", blocked_global_max},
      {"MaxPool", blocked_max_pool},
      {"ReorderInput", reorder_input},
      {"ReorderOutput", reorder_output},
      {"Upsample", blocked_upsample},
  };
}

}  // namespace outpace::onnx
