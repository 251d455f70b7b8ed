#include "simplify/operands.h"

#include <algorithm>
#include <numeric>

#include "base/ranges.h"

namespace outpace::onnx::simplify {

std::optional<Shape> list_operand(const Editor& editor, const SourceNode& node, std::string_view name,
                                  size_t index) {
  if (input_name(node, index).empty()) return attribute_or(node, name, Shape{});
  return editor.operand(node, index).integers();
}

void set_list_operand(Editor& editor, SourceNode& node, const std::string& name, size_t index, int since,
                      const Shape& list) {
  if (editor.opset() < since) {
    node.attributes[name] = list;
    return;
  }
  node.inputs.resize(std::max(node.inputs.size(), index + 1));
  node.inputs[index] = editor.integers(list);
}

std::optional<std::vector<AxisRange>> ranges_of(const Editor& editor, const SourceNode* slice) {
  if (!is_op(slice, {"Slice"})) return std::nullopt;
  const auto starts = list_operand(editor, *slice, "starts", 1),
             ends = list_operand(editor, *slice, "ends", 2);
  const auto axes = list_operand(editor, *slice, "axes", 3), steps = list_operand(editor, *slice, "steps", 4);
  if (!starts || !ends || !axes || !steps || ends->size() != starts->size()) return std::nullopt;
  const auto is_complete = [&](const Shape& list) { return list.empty() || list.size() == starts->size(); };
  if (!is_complete(*axes) || !is_complete(*steps)) return std::nullopt;
  std::vector<AxisRange> ranges;
  for (int index = 0; index < starts->size(); ++index) {
    const int axis = axis_within(axes->empty() ? index : (*axes)[index], editor.operand(*slice, 0).rank());
    if (axis < 0) return std::nullopt;
    ranges.push_back({axis, (*starts)[index], (*ends)[index], steps->empty() ? 1 : (*steps)[index]});
  }
  return ranges;
}

std::string add_slice(Editor& editor, const std::string& data, const std::vector<AxisRange>& ranges) {
  SourceNode slice{"Slice", {data}};
  const auto set = [&](const std::string& name, size_t index, int64_t AxisRange::*field) {
    set_list_operand(editor, slice, name, index, 10, transformed(ranges, field));
  };
  set("starts", 1, &AxisRange::start);
  set("ends", 2, &AxisRange::end);
  set("axes", 3, &AxisRange::axis);
  if (std::ranges::any_of(ranges, [](const AxisRange& range) { return range.step != 1; }))
    set("steps", 4, &AxisRange::step);
  return editor.add(std::move(slice));
}

std::optional<Shape> pads_of(const Editor& editor, const SourceNode* pad) {
  if (!is_op(pad, {"Pad"})) return std::nullopt;
  const int rank = editor.operand(*pad, 0).rank();
  std::optional<Shape> given = list_operand(editor, *pad, "pads", 1);
  const std::optional<Shape> axes = list_operand(editor, *pad, "axes", 3);
  if (!given || !axes || rank < 0) return std::nullopt;
  if (given->size() != 2 * (axes->empty() ? rank : axes->size())) return std::nullopt;
  if (axes->empty()) return given;
  Shape pads(2 * static_cast<size_t>(rank));
  for (size_t index = 0; index < axes->size(); ++index) {
    const int axis = axis_within((*axes)[index], rank);
    if (axis < 0) return std::nullopt;
    pads[axis] = (*given)[index];
    pads[rank + axis] = (*given)[axes->size() + index];
  }
  return pads;
}

std::optional<Shape> order_of(const Editor& editor, const SourceNode* transpose) {
  if (!is_op(transpose, {"Transpose"})) return std::nullopt;
  Shape order = attribute_or(*transpose, "perm", Shape{});
  const int rank = editor.operand(*transpose, 0).rank();
  if (order.empty() && rank < 0) return std::nullopt;
  Shape axes(rank < 0 ? order.size() : rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (order.empty()) order.assign(axes.rbegin(), axes.rend());
  return std::ranges::is_permutation(order, axes) ? std::optional(order) : std::nullopt;
}

std::string add_transpose(Editor& editor, const std::string& data, const Shape& order) {
  return std::ranges::is_sorted(order) ? data : editor.add("Transpose", {data}, {{"perm", order}});
}

std::string add_axes_op(Editor& editor, const std::string& op_type, const std::string& data,
                        const Shape& axes) {
  SourceNode node{op_type, {data}};
  set_list_operand(editor, node, "axes", 1, 13, axes);
  return editor.add(std::move(node));
}

bool holds_only(const Editor& editor, const std::string& name, double value) {
  const Tensor* tensor = editor.fact(name).constant();
  if (tensor == nullptr) return false;
  for (int64_t index = 0; index < tensor->size(); ++index) {
    if (tensor->real_at(index) != value) return false;
  }
  return true;
}

}  // namespace outpace::onnx::simplify
