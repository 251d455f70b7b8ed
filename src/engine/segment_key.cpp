#include "engine/segment_key.h"

#include <type_traits>

#include "base/hash.h"
#include "ir/custom_call.h"

namespace outpace {
namespace {

// Every list is written with its length, so that different graphs never give one text.
class KeyWriter {
 public:
  explicit KeyWriter(const std::unordered_set<const std::byte*>& stored) : stored_(stored) {}

  template <typename... Parts>
  void write(const Parts&... parts) {
    (add(parts), ...);
  }
  std::string key() const { return digest(text_); }

 private:
  template <typename T>
  requires std::is_scalar_v<T>
  void add(T value) { text_.append(reinterpret_cast<const char*>(&value), sizeof(value)); }

  template <typename T>
  void add(const std::vector<T>& values) {
    add(values.size());
    for (const T& value : values) add(value);
  }

  void add(const std::string& text) {
    add(text.size());
    text_ += text;
  }

  void add(const Tensor& tensor) {
    if (stored_.contains(tensor.bytes())) return write(true, static_cast<const void*>(tensor.bytes()));
    write(false, digest({tensor.data<char>(), static_cast<size_t>(tensor.byte_size())}));
  }

  void add(std::monostate /*none*/) {}
  void add(Suppress /*none*/) {}
  void add(const Reduce& reduce) { write(reduce.op, reduce.axes); }
  void add(const Gather& gather) { write(gather.sources); }
  void add(const Permute& permute) { write(permute.order); }
  void add(const Slice& slice) { write(slice.starts, slice.steps); }
  void add(const Pad& pad) { write(pad.before, pad.after); }
  void add(const Concat& concat) { write(concat.axis); }
  void add(const Window& window) { write(window.taps, window.strides, window.dilations); }
  void add(const Conv& conv) {
    write(conv.strides, conv.dilations, conv.pads_before, conv.pads_after, conv.groups);
  }
  void add(const Softmax& softmax) { write(softmax.axis); }
  void add(const Norm& norm) { write(norm.axes, norm.epsilon, norm.centered); }
  void add(const Attention& attention) {
    write(attention.scale, attention.zeroed, attention.has_mask(), attention.fill.value_or(0));
  }
  void add(const Scan& scan) { write(scan.op, scan.axis); }
  void add(const Sort& sort) { write(sort.descending); }
  void add(const Scatter& scatter) { write(scatter.op.has_value(), scatter.op.value_or(Op::add)); }
  // Each import binds a user's operator anew. Its origin cannot stand for it, because nodes may share a name.
  void add(const Custom& custom) { write(custom.call->identity, custom.result); }
  void add(const Origin& origin) { write(origin.name, origin.op_type, origin.keeps_float32); }
  void add(const Port& port) { write(port.node); }

  void add(const Node& node) {
    write(node.kind, node.dtype, node.shape, node.inputs, node.origins);
    std::visit([&](const auto& attributes) { add(attributes); }, node.attributes);
  }

  const std::unordered_set<const std::byte*>& stored_;
  std::string text_;
};

}  // namespace

SegmentKeys::SegmentKeys(const onnx::Source& source) {
  add_tensors(source.graph);
  for (const onnx::Function& function : source.functions) add_tensors(function.body);
}

// Small tensors go by content, since the builder merges equal ones.
void SegmentKeys::add_tensors(const onnx::SourceGraph& graph) {
  constexpr int64_t kLargestCompared = 4096;
  const auto add = [&](const onnx::StoredTensor& tensor) {
    if (tensor.data.byte_size() > kLargestCompared) stored_.insert(tensor.data.bytes());
  };
  for (const onnx::StoredTensor& tensor : graph.initializers) add(tensor);
  for (const onnx::SourceNode& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* tensor = std::get_if<onnx::StoredTensor>(&attribute)) add(*tensor);
      if (const auto* subgraph = std::get_if<onnx::Subgraph>(&attribute)) add_tensors(**subgraph);
    }
  }
}

std::string SegmentKeys::of(const Graph& graph) const {
  KeyWriter writer(stored_);
  writer.write(graph.nodes, graph.inputs, graph.outputs, graph.origins);
  return writer.key();
}

}  // namespace outpace
