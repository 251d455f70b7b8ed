#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "onnx/format/source.h"

// Questions about a node that are safe to ask of a malformed one.
namespace outpace::onnx::simplify {

// Whether the node is one of these operators of ONNX's own domain. A null node is none.
bool is_op(const SourceNode* node, std::initializer_list<std::string_view> op_types);

bool is_elementwise(const SourceNode& node);  // with NumPy's broadcasting
bool is_reduction(const SourceNode& node);
bool only_reshapes(const SourceNode* node);
bool is_random(const SourceNode& node);  // or may be

const std::string& input_name(const SourceNode& node, size_t index);  // empty beyond the last

template <typename T>
T attribute_or(const SourceNode& node, std::string_view name, T fallback) {
  const auto found = node.attributes.find(name);
  const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value != nullptr ? *value : fallback;
}

inline int64_t integer_or(const SourceNode& node, std::string_view name, int64_t fallback) {
  return attribute_or(node, name, fallback);
}

// `axis` counted from the front, or -1 if it is out of range.
inline int axis_within(int64_t axis, int rank) {
  return axis < -rank || axis >= rank ? -1 : static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace outpace::onnx::simplify
