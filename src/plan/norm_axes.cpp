#include "plan/norm_axes.h"

#include <algorithm>
#include <optional>
#include <set>

namespace outpace {
namespace {

// The row-major strides of the fewest axes into which those of both shapes divide, largest first.
std::optional<Shape> common_strides(const Shape& first, const Shape& second) {
  std::set<int64_t, std::greater<>> strides;
  for (const Shape* shape : {&first, &second}) {
    for (const int64_t stride : row_major_strides(*shape)) strides.insert(stride);
  }
  strides.erase(element_count(first));
  const auto is_uneven = [](int64_t outer, int64_t inner) { return outer % inner != 0; };
  if (std::ranges::adjacent_find(strides, is_uneven) != strides.end()) return std::nullopt;
  return Shape(strides.begin(), strides.end());
}

// The axis of `shape` along which a row-major step of `stride` moves.
int axis_moved_by(int64_t stride, const Shape& shape) {
  const Shape strides = row_major_strides(shape);
  return static_cast<int>(std::ranges::find_if(strides, [&](int64_t own) { return own <= stride; }) -
                          strides.begin());
}

}  // namespace

NormAxes norm_axes(const Graph& graph, const Node& norm, const std::vector<Axes>& orders) {
  // Exporters spell a group norm on a reshape that merges channels with pixels.
  NodeId source = norm.inputs[0];
  if (graph[source].kind == Kind::reshape && common_strides(norm.shape, graph[graph[source].inputs[0]].shape))
    source = graph[source].inputs[0];
  const Shape strides = *common_strides(norm.shape, graph[source].shape);
  NormAxes result;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    result.shape.push_back((axis == 0 ? element_count(norm.shape) : strides[axis - 1]) / strides[axis]);

  Axes inside_out;
  for (const int coarse : orders[source]) {
    for (int axis = 0; axis < std::ssize(strides); ++axis) {
      if (axis_moved_by(strides[axis], graph[source].shape) == coarse)
        inside_out.insert(inside_out.begin(), axis);
    }
  }
  bool is_inner = true;
  for (const int axis : inside_out) {
    const bool is_normalized =
        std::ranges::count(norm.as<Norm>().axes, axis_moved_by(strides[axis], norm.shape)) > 0;
    is_inner &= is_normalized;
    if (is_normalized) (is_inner ? result.inner : result.outer).push_back(axis);
  }
  result.is_in_order = result.outer.empty() && std::ranges::is_sorted(result.inner, std::greater());
  std::ranges::sort(result.outer);
  std::ranges::sort(result.inner);
  return result;
}

}  // namespace outpace
