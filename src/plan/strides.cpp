#include "plan/strides.h"

#include <algorithm>
#include <numeric>

#include "plan/view_strides.h"
#include "region/fusion.h"
#include "region/writer.h"

namespace outpace {
namespace {

Axes row_major(int rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

bool rearranges(const Node& node) { return node.kind == Kind::reshape || node.kind == Kind::permute; }

// It looks beneath a few earlier views too, because one that merges scattered axes has no true order itself.
Axes order_after_view(const Graph& graph, const Node& node, const std::vector<Axes>& orders) {
  constexpr size_t kMostViews = 3;
  std::vector<const Node*> chain = {&node};
  while (chain.size() < kMostViews && rearranges(graph[chain.back()->inputs[0]]))
    chain.push_back(&graph[chain.back()->inputs[0]]);
  const NodeId base = chain.back()->inputs[0];
  const View source = layout_in_order(graph[base].shape, orders[base], 1);
  std::optional<View> view = source;
  for (auto step = chain.rbegin(); step != chain.rend() && view; ++step) view = view_through(**step, *view);
  if (view) return order_of(*view);
  std::vector<Index> coordinates = loop_variables(node.shape);
  for (const Node* step : chain) coordinates = source_coordinates(graph, *step, coordinates);
  return order_of(
      {.shape = node.shape, .strides = first_strides(source.offset_at(coordinates), node.rank())});
}

// Whether `axes` (outermost first) step evenly, as one axis would. Fills in strides for extents of one,
// starting from `fallback`.
bool merge_axes(View& view, const Axes& axes, int64_t fallback) {
  const auto innermost =
      std::find_if(axes.rbegin(), axes.rend(), [&](int axis) { return view.shape[axis] > 1; });
  int64_t stride = innermost == axes.rend() ? fallback : view.strides[*innermost];
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (view.shape[*axis] > 1 && view.strides[*axis] != stride) return false;
    view.strides[*axis] = stride;
    stride *= view.shape[*axis];
  }
  return true;
}

// Rows run along `inner`, are spaced evenly over `outer`, and start at aligned offsets.
bool has_rows(View& view, int inner, const Axes& outer, int64_t alignment) {
  if (view.shape[inner] > 1 && view.strides[inner] != 1) return false;
  view.strides[inner] = 1;
  if (!merge_axes(view, outer, round_up(view.shape[inner], alignment))) return false;
  if (!outer.empty() && view.strides[outer.back()] < view.shape[inner]) return false;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (axis == inner || (view.strides[axis] >= 0 && view.strides[axis] % alignment == 0)) continue;
    if (view.shape[axis] > 1) return false;
    view.strides[axis] = 0;
  }
  return view.offset % alignment == 0;
}

}  // namespace

std::vector<Axes> natural_orders(const Graph& graph) {
  std::vector<Axes> orders;
  orders.reserve(graph.size());
  std::vector<int64_t> weights;  // how much memory traffic stands behind each order
  for (const Node& node : graph.nodes) {
    Axes order = row_major(node.rank());
    int64_t weight = node.kind == Kind::constant ? 0 : element_count(node.shape);
    if (node.kind == Kind::conv) {
      order = order_for(Need::channels_last, node.rank());
    } else if (node.kind == Kind::attention) {
      order = {0, 2, 1, 3};
    } else if (samples_image(graph, node)) {
      const auto channels = order.begin() + node.as<Gather>().sources[1];
      std::rotate(channels, channels + 1, order.end());
    } else if (!node.inputs.empty() && node.kind != Kind::matmul && !is_routine(node) && !is_empty(node)) {
      NodeId leader = node.inputs[0];
      for (const NodeId input : node.inputs) {
        if (node.kind != Kind::gather && weights[input] > weights[leader]) leader = input;
      }
      if (rearranges(node) || node.kind == Kind::window) {
        order = order_after_view(graph, node, orders);
      } else if (graph[leader].rank() == node.rank()) {
        order = orders[leader];
      }
      if (node.kind == Kind::broadcast || weights[leader] == 0) weight = weights[leader];
    }
    orders.push_back(std::move(order));
    weights.push_back(weight);
  }
  return orders;
}

View layout_in_order(const Shape& shape, const Axes& order, int64_t row_multiple) {
  View view{.shape = shape, .strides = Shape(shape.size())};
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    view.strides[*axis] = stride;
    stride = round_up(stride * shape[*axis], row_multiple);
  }
  return view;
}

Axes order_of(const View& view) {
  Axes order = row_major(static_cast<int>(view.shape.size()));
  const auto key = [&](int axis) { return std::tuple(view.shape[axis] > 1, -view.strides[axis], axis); };
  std::sort(order.begin(), order.end(), [&](int left, int right) { return key(left) < key(right); });
  return order;
}

int64_t elements_spanned(const View& view) {
  int64_t span = 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    span = std::max(span, view.shape[axis] * view.strides[axis]);
  return span;
}

std::optional<View> as_view(BufferId buffer, const Index& offset, const Shape& shape) {
  if (!offset.is_affine()) return std::nullopt;
  View view{buffer, offset.constant(), shape, {}};
  for (int axis = 0; axis < std::ssize(shape); ++axis) view.strides.push_back(offset.coefficient(axis));
  return view;
}

Region copying(const View& source, DType dtype, BufferId buffer, const Index& offset) {
  RegionWriter writer(source.shape);
  writer.store(writer.load(dtype, source.buffer, source.offset_at(loop_variables(source.shape)), {}), buffer,
               offset, {});
  return writer.finish();
}

Need need_of(const Node& anchor, int operand) {
  if (anchor.kind == Kind::conv) return operand == 0 ? Need::channels_last : Need::nothing;
  if (operand > 0 && std::holds_alternative<PackedWeights>(anchor.attributes)) return Need::nothing;
  if (anchor.kind == Kind::matmul) return operand == 0 ? Need::left_matrix : Need::right_matrix;
  return operand < 3 ? Need::rows : Need::nothing;
}

Axes order_for(Need need, int rank) {
  Axes order = row_major(rank);
  if (need == Need::channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::optional<View> fitted(View view, Need need, int64_t alignment) {
  const int rank = static_cast<int>(view.shape.size());
  Axes outer = order_for(need, rank);
  bool fits = true;
  if (need == Need::channels_last) {
    outer.pop_back();
    fits = has_rows(view, 1, outer, alignment);
  } else if (need == Need::rows) {
    fits = has_rows(view, rank - 1, {rank - 2}, alignment);
  } else if (need == Need::dense) {
    fits =
        merge_axes(view, outer, 1) && (rank == 0 || view.strides.back() == 1) && view.offset % alignment == 0;
  } else if (need != Need::nothing) {
    const bool transposed =
        need == Need::right_matrix && view.shape[rank - 1] > 1 && view.strides[rank - 1] != 1;
    const int inner = transposed ? rank - 2 : rank - 1, across = transposed ? rank - 1 : rank - 2;
    outer.resize(rank - 2);
    fits = has_rows(view, inner, {across}, alignment) && merge_axes(view, outer, 0);
  }
  return fits ? std::optional(std::move(view)) : std::nullopt;
}

}  // namespace outpace
