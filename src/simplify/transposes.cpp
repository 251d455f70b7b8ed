#include <algorithm>

#include "simplify/rules.h"

namespace outpace::onnx::simplify {
namespace {

constexpr int kLookAhead = 8;  // nodes

Shape inverse_order(const Shape& order) {
  Shape inverse(order.size());
  for (int axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

// How many of the first operands a Transpose can be moved across. None, for most operators.
size_t layout_free_operands(const Editor& editor, const SourceNode& node) {
  if (is_op(&node, {"Clip"})) return 1;
  if (is_elementwise(node) || is_op(&node, {"Concat"})) return node.inputs.size();
  if (is_op(&node, {"Softmax", "LogSoftmax"})) return editor.opset() >= 13 ? 1 : 0;
  return is_op(&node, {"Split"}) || ranges_of(editor, &node) || pads_of(editor, &node) ? 1 : 0;
}

// Whether a Transpose that arrives at `node` meets another there or soon after. Without that, moving it
// gains nothing and may break a pattern that runtimes know.
bool meets_transpose(const Editor& editor, const SourceNode& node, int reach) {
  if (is_op(&node, {"Transpose"})) return true;
  const size_t count = layout_free_operands(editor, node);
  if (count == 0 || reach == 0) return false;
  size_t computed = 0;
  for (size_t index = 0; index < count; ++index) computed += editor.operand(node, index).stored ? 0 : 1;
  if (computed > 1) return true;
  return std::ranges::all_of(node.outputs, [&](const std::string& name) {
    return std::ranges::any_of(editor.readers(name), [&](const SourceNode* next) {
      return meets_transpose(editor, *next, reach - 1);
    });
  });
}

// A constant operand, for data that is not yet transposed by `order`.
std::string untransposed_constant(Editor& editor, const std::string& name, const Shape& order) {
  const Tensor& tensor = *editor.fact(name).constant();
  if (tensor.shape().empty()) return name;
  Shape shape = tensor.shape();
  shape.insert(shape.begin(), order.size() - shape.size(), 1);
  const Shape inverse = inverse_order(order);
  const Axes axes(inverse.begin(), inverse.end());
  return editor.constant(StoredTensor::of(
      name, tensor.gathered(permuted(shape, axes), permuted(row_major_strides(shape), axes), 0)));
}

// Adds `moved`, which is `node` on untransposed operands, with its axes renumbered to suit them.
std::vector<std::string> add_untransposed(Editor& editor, const SourceNode& node, SourceNode moved,
                                          const Shape& order) {
  const size_t rank = order.size();
  if (std::optional<std::vector<AxisRange>> ranges = ranges_of(editor, &node)) {
    for (AxisRange& range : *ranges) range.axis = order[range.axis];
    return {add_slice(editor, moved.inputs[0], *ranges)};
  }
  if (const std::optional<Shape> pads = pads_of(editor, &node)) {
    Shape moved_pads(2 * rank);
    for (size_t at = 0; at < 2 * rank; ++at) moved_pads[at / rank * rank + order[at % rank]] = (*pads)[at];
    moved.inputs.resize(input_name(moved, 2).empty() ? 1 : 3);
    set_list_operand(editor, moved, "pads", 1, 11, moved_pads);
  } else if (!is_elementwise(node)) {
    const int64_t axis = integer_or(node, "axis", node.op_type == "Split" ? 0 : -1);
    moved.attributes["axis"] = order[axis_within(axis, static_cast<int>(rank))];
  }
  return editor.add_with_outputs(std::move(moved));
}

}  // namespace

bool merge_transposes(Editor& editor, const SourceNode& node) {
  std::optional<Shape> order = order_of(editor, &node);
  if (!order || node.inputs.empty()) return false;
  const SourceNode* earlier = editor.producer(node.inputs[0]);
  const std::optional<Shape> earlier_order = order_of(editor, earlier);
  if (!earlier_order || earlier_order->size() != order->size() || earlier->inputs.empty()) {
    return std::ranges::is_sorted(*order) && editor.replace_result(node, node.inputs[0]);
  }
  for (int64_t& axis : *order) axis = (*earlier_order)[axis];
  return editor.replace_result(node, add_transpose(editor, earlier->inputs[0], *order));
}

bool sink_transposes(Editor& editor, const SourceNode& node) {
  const size_t count = std::min(layout_free_operands(editor, node), node.inputs.size());
  std::optional<Shape> order;
  int highest_constant_rank = 0;
  bool frees_one = false;
  for (size_t index = 0; index < count; ++index) {
    if (const Fact& operand = editor.operand(node, index); operand.constant() != nullptr) {
      highest_constant_rank = std::max(highest_constant_rank, operand.rank());
      continue;
    }
    const SourceNode* transpose = editor.producer(node.inputs[index]);
    const std::optional<Shape> own = order_of(editor, transpose);
    if (!own || (order && order != own) || transpose->inputs.empty()) return false;
    order = own;
    frees_one |= editor.private_producer(node, index) != nullptr;
  }
  if (!frees_one || highest_constant_rank > order->size() || !meets_transpose(editor, node, kLookAhead) ||
      axis_within(integer_or(node, "axis", 0), static_cast<int>(order->size())) < 0) {
    return false;
  }
  SourceNode moved = node;
  for (size_t index = 0; index < count; ++index) {
    std::string& name = moved.inputs[index];
    name = editor.fact(name).stored ? untransposed_constant(editor, name, *order)
                                    : editor.producer(name)->inputs[0];
  }
  const std::vector<std::string> names = node.outputs;
  std::vector<std::string> results = add_untransposed(editor, node, std::move(moved), *order);
  for (std::string& result : results) result = add_transpose(editor, result, *order);
  for (size_t index = 0; index < results.size(); ++index) editor.replace(names[index], results[index]);
  return true;
}

}  // namespace outpace::onnx::simplify
