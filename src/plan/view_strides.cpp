#include "plan/view_strides.h"

namespace outpace {
namespace {

std::optional<Shape> reshaped_strides(const View& source, const Shape& shape) {
  Shape strides(shape.size());
  auto next = std::ssize(source.shape);
  int64_t left = 1, stride = 0;  // of the evenly stepping run that the axes so far have not used up
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    while (left % shape[axis] != 0) {
      if (source.shape[--next] == 1) continue;
      if (left == 1) stride = source.strides[next];
      if (source.strides[next] != stride * left) return std::nullopt;
      left *= source.shape[next];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

}  // namespace

View with_unit_strides_cleared(View view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  return view;
}

std::optional<View> view_through(const Node& node, View source) {
  if (element_count(node.shape) == 0) return std::nullopt;
  View view = with_unit_strides_cleared(std::move(source));
  if (node.kind == Kind::reshape) {
    std::optional<Shape> strides = reshaped_strides(view, node.shape);
    if (!strides) return std::nullopt;
    view.strides = std::move(*strides);
  } else if (node.kind == Kind::permute) {
    view.strides = permuted(view.strides, node.as<Permute>().order);
  } else if (node.kind == Kind::slice) {
    for (int axis = 0; axis < node.rank(); ++axis) {
      view.offset += node.as<Slice>().starts[axis] * view.strides[axis];
      view.strides[axis] *= node.as<Slice>().steps[axis];
    }
  } else if (node.kind != Kind::broadcast) {
    return std::nullopt;
  }
  view.shape = node.shape;
  return with_unit_strides_cleared(std::move(view));
}

}  // namespace outpace
