#pragma once

#include <optional>
#include <string>
#include <vector>

#include "simplify/editor.h"

// Reads and writes the operands that opsets spell in different ways. A reader gives nothing for a node of
// another operator, a malformed one, or one whose operands are computed at run time.
namespace outpace::onnx::simplify {

// A list that is an attribute in older opsets and an input in newer ones. Empty if it is neither.
std::optional<Shape> list_operand(const Editor& editor, const SourceNode& node, std::string_view name,
                                  size_t index);
void set_list_operand(Editor& editor, SourceNode& node, const std::string& name, size_t index, int since,
                      const Shape& list);

struct AxisRange {
  int64_t axis, start, end, step = 1;  // the axis is not negative
};
std::optional<std::vector<AxisRange>> ranges_of(const Editor& editor, const SourceNode* slice);
std::string add_slice(Editor& editor, const std::string& data, const std::vector<AxisRange>& ranges);

// For all axes the amounts before, then those after.
std::optional<Shape> pads_of(const Editor& editor, const SourceNode* pad);

std::optional<Shape> order_of(const Editor& editor, const SourceNode* transpose);
std::string add_transpose(Editor& editor, const std::string& data, const Shape& order);

// Squeeze or Unsqueeze.
std::string add_axes_op(Editor& editor, const std::string& op_type, const std::string& data,
                        const Shape& axes);

// Whether `name` is a constant whose elements all equal `value`.
bool holds_only(const Editor& editor, const std::string& name, double value);

}  // namespace outpace::onnx::simplify
