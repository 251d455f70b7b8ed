#include <algorithm>
#include <cmath>

#include "simplify/rules.h"

namespace outpace::onnx::simplify {
namespace {

// A window operator's own pads, unless they follow from its input's extents.
std::optional<Shape> explicit_pads(const SourceNode& node, int rank) {
  const auto mode = attribute_or<std::string>(node, "auto_pad", "NOTSET");
  if (rank < 3 || (mode != "NOTSET" && mode != "VALID")) return std::nullopt;
  const size_t count = 2 * static_cast<size_t>(rank - 2);
  const Shape pads = attribute_or(node, "pads", Shape(count));
  return pads.size() == count ? std::optional(pads) : std::nullopt;
}

std::optional<double> fill_of(const Editor& editor, const SourceNode& pad) {
  if (attribute_or<std::string>(pad, "mode", "constant") != "constant") return std::nullopt;
  if (input_name(pad, 2).empty()) return attribute_or(pad, "value", 0.0F);
  const Tensor* fill = editor.operand(pad, 2).constant();
  return fill != nullptr && fill->size() == 1 ? std::optional(fill->real_at(0)) : std::nullopt;
}

// Whether the node computes the same when `pad` gives way to the larger pads `total`.
bool absorbs_pad(const Editor& editor, const SourceNode& node, const SourceNode& pad, const Shape& own,
                 const Shape& total) {
  const std::optional<double> fill = fill_of(editor, pad);
  if (node.op_type == "Conv") return fill == 0.0;
  const Shape taps = attribute_or(node, "kernel_shape", Shape{});
  const Shape dilations = attribute_or(node, "dilations", Shape{});
  if (2 * taps.size() != total.size() || integer_or(node, "ceil_mode", 0) != 0 || node.outputs.size() != 1 ||
      std::ranges::count(dilations, 1) != dilations.size()) {
    return false;
  }
  for (size_t at = 0; at < total.size(); ++at) {
    if (total[at] >= taps[at % taps.size()]) return false;  // a window would hold nothing but padding
  }
  if (node.op_type == "MaxPool") {
    return fill == -INFINITY || (fill == 0.0 && is_op(editor.producer(pad.inputs[0]), {"Relu"}));
  }
  return fill == 0.0 &&
         (integer_or(node, "count_include_pad", 0) != 0 || std::ranges::count(own, 0) == own.size());
}

std::string add_with_pads(Editor& editor, SourceNode node, const Shape& pads) {
  node.attributes.erase("auto_pad");
  node.attributes["pads"] = pads;
  return editor.add(std::move(node));
}

}  // namespace

bool fold_pad(Editor& editor, const SourceNode& node) {
  if (!is_op(&node, {"Conv", "AveragePool", "MaxPool"})) return false;
  const SourceNode* producer = editor.producer(input_name(node, 0));
  const std::optional<Shape> order = order_of(editor, producer);  // of a Transpose between the two
  const SourceNode* pad = order ? editor.private_producer(*producer, 0) : producer;
  const std::optional<Shape> pads = pads_of(editor, pad);
  const int rank = pads ? static_cast<int>(pads->size() / 2) : 0;
  const std::optional<Shape> own = explicit_pads(node, rank);
  if (!own || (order && (order->size() != rank || editor.sole_reader(node.inputs[0]) != &node))) return false;
  Shape total = *own;
  for (int at = 0; at < 2 * rank; ++at) {
    const int axis = at % rank;
    const int64_t amount = (*pads)[at - axis + (order ? (*order)[axis] : axis)];
    if (amount < 0 || (axis < 2 && amount != 0)) return false;
    if (axis >= 2) total[at / rank * (rank - 2) + axis - 2] += amount;
  }
  if (!absorbs_pad(editor, node, *pad, *own, total)) return false;
  SourceNode padded = node;
  padded.inputs[0] = order ? add_transpose(editor, pad->inputs[0], *order) : pad->inputs[0];
  if (node.op_type == "AveragePool") padded.attributes["count_include_pad"] = int64_t{1};
  return editor.replace_result(node, add_with_pads(editor, std::move(padded), total));
}

// A convolution need not pad for the rows and columns that are cut off its result.
bool fold_crop(Editor& editor, const SourceNode& node) {
  const std::optional<std::vector<AxisRange>> ranges = ranges_of(editor, &node);
  const SourceNode* conv = ranges ? editor.private_producer(node, 0) : nullptr;
  if (!is_op(conv, {"Conv"})) return false;
  const Fact &whole = editor.operand(node, 0), &cropped = editor.fact(node.outputs[0]);
  std::optional<Shape> pads = explicit_pads(*conv, whole.rank());
  const Shape strides = attribute_or(*conv, "strides", Shape{});
  if (!pads || cropped.rank() != whole.rank() || std::ranges::count(strides, 1) != strides.size())
    return false;
  for (const AxisRange& range : *ranges) {
    const Dim &before = (*whole.dims)[range.axis], &after = (*cropped.dims)[range.axis];
    if (range.step == 1 && before == after) continue;
    if (range.axis < 2 || range.step != 1 || range.start < 0 || !before.is_fixed() || after.extent < 1)
      return false;
    int64_t &leading = (*pads)[range.axis - 2], &trailing = (*pads)[pads->size() / 2 + range.axis - 2];
    leading -= range.start;
    trailing -= before.extent - range.start - after.extent;
    if (leading < 0 || trailing < 0) return false;
  }
  return editor.replace_result(node, add_with_pads(editor, *conv, *pads));
}

}  // namespace outpace::onnx::simplify
