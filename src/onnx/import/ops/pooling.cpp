#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/positions.h"
#include "onnx/import/ops/sliding.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

// The windows of a pooling node over its input, [N, C, spatial...].
class Pool {
 public:
  explicit Pool(const OpNode& node)
      : sizes_(extents_between(node.input(0), 2, node.input(0).rank())),
        sliding_(sliding_over(node, node.input(0), node.required<Shape>("kernel_shape"))),
        after_(sliding_.after) {
    if (!node.flag("ceil_mode")) return;
    for (int axis = 0; axis < sliding_.rank(); ++axis) after_[axis] = ceiling_padding(axis);
  }

  // [N, C, position..., tap...]
  Value windows(Value x, double fill) const {
    const Value padded =
        pad(x, joined({{0, 0}, sliding_.before}), joined({{0, 0}, after_}), scalar_like(x, fill));
    return window(padded, {sliding_.taps, sliding_.strides, sliding_.dilations});
  }

  Axes tap_axes() const { return axes_between(2 + sliding_.rank(), 2 + 2 * sliding_.rank()); }

  Value reduced(Op op, Value windows) const { return drop_axes(reduce(op, windows, tap_axes()), tap_axes()); }

  // The number of elements in each window of `pooled`, and at least one: a scalar if they are all alike.
  Value divisors(Value pooled, bool count_padding) const {
    std::vector<Shape> by_axis;
    for (int axis = 0; axis < sliding_.rank(); ++axis)
      by_axis.push_back(counts(axis, pooled.extent(axis + 2), count_padding));
    const auto is_uniform = [](const Shape& along) {
      return along.empty() || std::ranges::count(along, along[0]) == along.size();
    };
    const bool all_alike = std::ranges::all_of(by_axis, is_uniform);
    if (!all_alike) require_short_table(element_count(extents_between(pooled, 2, pooled.rank())));
    std::vector<double> table = {1};
    for (Shape& along : by_axis) {
      if (all_alike) along.resize(1, 1);
      std::vector<double> longer;
      for (const double outer : table) {
        for (const int64_t count : along)
          longer.push_back(outer * static_cast<double>(std::max<int64_t>(count, 1)));
      }
      table = std::move(longer);
    }
    if (table.empty()) return scalar_like(pooled, 1);
    if (std::count(table.begin(), table.end(), table[0]) == table.size())
      return scalar_like(pooled, table[0]);
    const Shape shape = joined({{1, 1}, extents_between(pooled, 2, pooled.rank())});
    return pooled.builder->constant(Tensor::of(pooled.dtype(), shape, table));
  }

 private:
  // A last window may overhang the padding, provided that it starts before the input ends.
  int64_t ceiling_padding(int axis) const {
    const int64_t stride = sliding_.strides[axis];
    const int64_t input_end = sliding_.before[axis] + sizes_[axis];
    const int64_t room = input_end + sliding_.after[axis] - sliding_.reach(axis);
    int64_t last_start = round_up(std::max<int64_t>(room, 0), stride);
    if (last_start >= input_end) last_start -= stride;
    const bool same_count = last_start <= room && room < last_start + stride;
    if (same_count || room <= -stride) return sliding_.after[axis];
    return std::max<int64_t>(last_start + sliding_.reach(axis) - input_end, 0);
  }

  Shape counts(int axis, int64_t positions, bool count_padding) const {
    const int64_t first = count_padding ? -sliding_.before[axis] : 0;
    const int64_t end = sizes_[axis] + (count_padding ? sliding_.after[axis] : 0);
    require_short_table(positions);
    Shape result(positions);
    for (int64_t position = 0; position < positions; ++position) {
      const int64_t start = position * sliding_.strides[axis] - sliding_.before[axis];
      const auto taps_before = [&](int64_t place) {
        return std::min(ceil_div(std::max<int64_t>(place - start, 0), sliding_.dilations[axis]),
                        sliding_.taps[axis]);
      };
      result[position] = taps_before(end) - taps_before(first);
    }
    return result;
  }

  Shape sizes_;
  Sliding sliding_;
  Shape after_;  // the declared padding, adjusted for ceil_mode
};

// Renumbers row-major positions in `x` so that the first spatial axis varies fastest.
Value to_column_major(Value positions, Value x) {
  Value rest = positions;
  Value within_plane = scalar_like(positions, 0);
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const Value extent = scalar_like(positions, static_cast<double>(x.extent(axis)));
    within_plane = within_plane * extent + map(Op::rem, {rest, extent});
    rest = rest / extent;
  }
  return rest * static_cast<double>(element_count(extents_between(x, 2, x.rank()))) + within_plane;
}

Bindings max_pool(const OpNode& node) {
  const Value x = node.input(0);
  const Pool pool(node);
  const bool column_major = node.flag("storage_order");
  const Value windows = pool.windows(x, -kInfinity);
  const Value y = pool.reduced(Op::max, windows);
  if (!node.has_output(1)) return {y};

  const auto nowhere = static_cast<double>(element_count(x.shape()));
  const Value positions = pool.windows(flat_positions(node.builder(), x.shape()), nowhere);
  const Value hits = attains(windows, reduce(Op::max, windows, pool.tap_axes()));
  const Value first = pool.reduced(Op::min, select(hits, positions, scalar_like(positions, nowhere)));
  return {y, column_major ? to_column_major(first, x) : first};
}

Value average_pool(const OpNode& node) {
  const Pool pool(node);
  const Value sums = pool.reduced(Op::add, pool.windows(widened(node.input(0)), 0));
  return cast(sums / pool.divisors(sums, node.flag("count_include_pad")), node.input(0).dtype());
}

double order_of(const OpNode& node) {
  require(node.integer("p", 2) > 0, "p must be positive");
  return static_cast<double>(node.integer("p", 2));
}

Value powers(const OpNode& node) {
  const Value x = widened(node.input(0));
  return map(Op::pow, {map(Op::abs, {x}), scalar_like(x, order_of(node))});
}

Value root(const OpNode& node, Value sums) {
  return cast(map(Op::pow, {sums, scalar_like(sums, 1 / order_of(node))}), node.input(0).dtype());
}

Value lp_pool(const OpNode& node) {
  const Pool pool(node);
  return root(node, pool.reduced(Op::add, pool.windows(powers(node), 0)));
}

Axes spatial_axes(const OpNode& node) { return axes_between(2, node.input(0).rank()); }

Value global_average_pool(const OpNode& node) { return mean(node.input(0), spatial_axes(node)); }

Value global_max_pool(const OpNode& node) { return reduce(Op::max, node.input(0), spatial_axes(node)); }

Value global_lp_pool(const OpNode& node) {
  return root(node, reduce(Op::add, powers(node), spatial_axes(node)));
}

}  // namespace

OpTable pooling_ops() {
  return {
      {"AveragePool", average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
  };
}

}  // namespace outpace::onnx
