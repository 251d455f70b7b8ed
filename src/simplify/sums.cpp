#include "simplify/rules.h"

namespace outpace::onnx::simplify {
namespace {

constexpr int64_t kLongestUnrolledSum = 4;

// The operand of a Reshape that only split one axis into `axis` and the next, or nothing.
std::optional<std::string> unsplit_operand(const Editor& editor, const std::string& name, int axis) {
  const SourceNode* reshape = editor.producer(name);
  Dims merged = *editor.fact(name).dims;
  if (!only_reshapes(reshape) || axis + 1 >= merged.size() || !merged[axis + 1].is_fixed())
    return std::nullopt;
  merged[axis + 1].extent *= merged[axis].extent;
  merged.erase(merged.begin() + axis);
  return editor.operand(*reshape, 0).dims == merged ? std::optional(reshape->inputs[0]) : std::nullopt;
}

// The elements of `name` at `index` along `axis`, without that axis. It slices ahead of the Reshape and the
// Mul that made the value where it can, so that the tensor of higher rank is never stored.
std::string add_term(Editor& editor, const std::string& name, int axis, int64_t index, bool may_distribute) {
  const Dims dims = *editor.fact(name).dims;
  if (const std::optional<std::string> unsplit = unsplit_operand(editor, name, axis)) {
    const int64_t width = dims[axis + 1].extent;
    return add_slice(editor, *unsplit, {{axis, index * width, (index + 1) * width}});
  }
  const SourceNode* product = editor.producer(name);
  const auto has_axis = [&](size_t operand) {
    const Fact& fact = editor.operand(*product, operand);
    return fact.rank() == dims.size() && (*fact.dims)[axis] == dims[axis];
  };
  if (may_distribute && is_op(product, {"Mul"}) && has_axis(0) && has_axis(1) &&
      (unsplit_operand(editor, product->inputs[0], axis) ||
       unsplit_operand(editor, product->inputs[1], axis))) {
    return editor.add("Mul", {add_term(editor, product->inputs[0], axis, index, false),
                              add_term(editor, product->inputs[1], axis, index, false)});
  }
  return add_axes_op(editor, "Squeeze", add_slice(editor, name, {{axis, index, index + 1}}), {axis});
}

}  // namespace

bool unroll_short_sum(Editor& editor, const SourceNode& node) {
  if (!is_op(&node, {"ReduceSum"})) return false;
  const Fact& data = editor.operand(node, 0);
  const std::optional<Shape> axes = list_operand(editor, node, "axes", 1);
  const int axis = axes && axes->size() == 1 ? axis_within(axes->front(), data.rank()) : -1;
  const int64_t count = axis < 0 ? 0 : (*data.dims)[axis].extent;
  if (count < 1 || count > kLongestUnrolledSum) return false;
  // Runtimes sum 16-bit numbers in float32, whereas a chain of Adds would round and overflow on its way.
  if (count > 2 && bits_of(data.type) < 32) return false;
  const bool is_private = editor.private_producer(node, 0) != nullptr;
  std::string sum = add_term(editor, node.inputs[0], axis, 0, is_private);
  for (int64_t index = 1; index < count; ++index) {
    sum = editor.add("Add", {sum, add_term(editor, node.inputs[0], axis, index, is_private)});
  }
  if (integer_or(node, "keepdims", 1) != 0) sum = add_axes_op(editor, "Unsqueeze", sum, {axis});
  return editor.replace_result(node, sum);
}

}  // namespace outpace::onnx::simplify
