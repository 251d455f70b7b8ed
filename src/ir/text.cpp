#include <fmt/core.h>

#include "ir/custom_call.h"
#include "ir/graph.h"

namespace outpace {
namespace {

constexpr int64_t kMaxPrintedElements = 8;

template <typename T>
std::string list(const std::vector<T>& values) {
  std::string text;
  for (const T& value : values) text += fmt::format("{}{}", text.empty() ? "" : ",", value);
  return "[" + text + "]";
}

std::string describe(std::monostate /*none*/) { return ""; }
std::string describe(Op /*printed as the node's name*/) { return ""; }

std::string describe(const Tensor& tensor) {
  if (tensor.size() > kMaxPrintedElements) return "";
  if (!is_float(tensor.dtype())) return " " + list(tensor.integers());
  std::vector<std::string> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = fmt::format("{:g}", tensor.real_at(i));
  return " " + list(values);
}

std::string describe(const Reduce& reduce) {
  return fmt::format(" {} axes={}", name_of(reduce.op), list(reduce.axes));
}
std::string describe(const Gather& gather) { return " sources=" + list(gather.sources); }
std::string describe(const Permute& permute) { return " order=" + list(permute.order); }
std::string describe(const Slice& slice) {
  return " starts=" + list(slice.starts) + " steps=" + list(slice.steps);
}
std::string describe(const Pad& pad) { return " before=" + list(pad.before) + " after=" + list(pad.after); }
std::string describe(const Concat& concat) { return fmt::format(" axis={}", concat.axis); }
std::string describe(const Append& append) { return fmt::format(" axis={}", append.axis); }
std::string describe(const Softmax& softmax) { return fmt::format(" axis={}", softmax.axis); }

std::string describe(const Window& window) {
  return fmt::format(" taps={} strides={} dilations={}", list(window.taps), list(window.strides),
                     list(window.dilations));
}

std::string describe(const Conv& conv) {
  return fmt::format(" strides={} dilations={} before={} after={} groups={}", list(conv.strides),
                     list(conv.dilations), list(conv.pads_before), list(conv.pads_after), conv.groups);
}

std::string describe(const PackedWeights& packed) {
  return fmt::format(" bits={} block={}", 8 / packed.per_byte, packed.block);
}

std::string describe(const Norm& norm) {
  return fmt::format(" axes={} epsilon={:g}{}", list(norm.axes), norm.epsilon, norm.centered ? "" : " rms");
}

std::string describe(const Attention& attention) {
  constexpr const char* kZeroed[] = {"", " zero_masked_rows", " zero_nan_rows"};
  return fmt::format(" scale={:g}{}{}", attention.scale, kZeroed[static_cast<int>(attention.zeroed)],
                     attention.fill ? fmt::format(" fill={:g}", *attention.fill) : "");
}

std::string describe(const Scan& scan) { return fmt::format(" {} axis={}", name_of(scan.op), scan.axis); }
std::string describe(const Sort& sort) { return sort.descending ? " descending" : ""; }
std::string describe(const Scatter& scatter) {
  return scatter.op ? fmt::format(" {}", name_of(*scatter.op)) : "";
}
std::string describe(Suppress /*none*/) { return ""; }
std::string describe(Fourier /*none*/) { return ""; }
std::string describe(const Recurrence& recurrence) {
  constexpr const char* kCells[] = {"tanh", "relu", "gru_reset_before", "gru_reset_after", "lstm"};
  return fmt::format(" {}{}", kCells[static_cast<int>(recurrence.cell)],
                     recurrence.starts_backward ? " backward" : "");
}
std::string describe(const Custom& custom) {
  return fmt::format(" \"{}\" result={}", custom.call->name, custom.result);
}

std::string describe_node(const Node& node) {
  const Op* op = std::get_if<Op>(&node.attributes);
  std::string text(op != nullptr ? name_of(*op) : name_of(node.kind));
  for (const NodeId input : node.inputs) text += fmt::format(" %{}", input);
  return text + std::visit([](const auto& attributes) { return describe(attributes); }, node.attributes);
}

}  // namespace

std::string to_text(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    text +=
        fmt::format("%{}: {}[{}] = {}", id, name_of(node.dtype), to_string(node.shape), describe_node(node));
    for (const Port& port : graph.inputs) {
      if (port.node == id) text += fmt::format(" \"{}\"", port.name);
    }
    text += '\n';
  }
  for (const Port& port : graph.outputs) text += fmt::format("output \"{}\" = %{}\n", port.name, port.node);
  return text;
}

}  // namespace outpace
