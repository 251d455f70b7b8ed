#include "onnx/import/ops/helpers.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"
#include "base/model_limits.h"

namespace outpace::onnx {

int resolve_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes resolve_axes(const Shape& axes, int rank) {
  require_rank_within_limit(axes.size(), "its list of axes");
  Axes resolved;
  for (const int64_t given : axes) {
    const int axis = resolve_axis(given, rank);
    require(std::find(resolved.begin(), resolved.end(), axis) == resolved.end(), "axis {} is named twice",
            axis);
    resolved.push_back(axis);
  }
  return resolved;
}

Axes axes_between(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

void require_rank(Value x, int rank, std::string_view what) {
  require(x.rank() == rank, "{} must be of rank {}, not {}", what, rank, x.rank());
}

void require_unrollable(const OpNode& node, int64_t steps) {
  constexpr int64_t kMostSteps = 1024;
  constexpr int kMostUnrolledNodes = 200'000;
  if (steps > kMostSteps) refuse("it runs for more than {} steps, which is too many to unroll", kMostSteps);
  if (node.builder().graph().size() > kMostUnrolledNodes)
    refuse("unrolling it takes more than {} nodes", kMostUnrolledNodes);
}

void require_few_parts(int64_t count) {
  require_within_limit(count <= kMostParts, "it unrolls to {} parts, and the limit is {}", count, kMostParts);
}

void require_short_table(int64_t entries) {
  constexpr int64_t kBytesOfAnEntry = 32;  // with the copies on its way to a constant
  require_within_limit(entries <= kLongestTable, "it needs a table of {} positions, and the limit is 2^28",
                       entries);
  if (!fits_host_memory(entries * kBytesOfAnEntry))
    fail_for_host_memory(entries * kBytesOfAnEntry, "its table of positions");
}

Shape extents_between(Value x, int first, int end) {
  require(first >= 0 && first <= end && end <= x.rank(), "a tensor of rank {} has too few axes", x.rank());
  return permuted(x.shape(), axes_between(first, end));
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape whole;
  for (const Shape& part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

Value scalar_like(Value x, double value) { return x.builder->scalar(x.dtype(), value); }

Value filled(Builder& builder, DType dtype, const Shape& shape, double value) {
  return broadcast(builder.scalar(dtype, value), shape);
}

Value constant_vector(Builder& builder, DType dtype, const std::vector<double>& values) {
  return builder.constant(Tensor::of(dtype, {std::ssize(values)}, values));
}

Value float_vector(Builder& builder, const std::vector<float>& values, DType dtype) {
  return constant_vector(builder, dtype, {values.begin(), values.end()});
}

Value integer_vector(Builder& builder, const Shape& values, DType dtype) {
  return builder.constant(Tensor::of_integers({std::ssize(values)}, values).converted(dtype));
}

Value along_axis(Value vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[resolve_axis(axis, rank)] = element_count(vector.shape());
  return reshape(vector, shape);
}

Value iota(Builder& builder, int64_t count, int axis, int rank, DType dtype) {
  // A long one stays an expression, which takes no memory until it is folded.
  constexpr int64_t kLongestListed = 1 << 20, kRow = 1 << 12;
  if (element_count({count}) > kLongestListed) {
    const int64_t rows = ceil_div(count, kRow);
    const DType wide = dtype == DType::i32 ? dtype : DType::i64;
    const Value grid = iota(builder, rows, 0, 2, wide) * kRow + iota(builder, kRow, 1, 2, wide);
    return along_axis(cast(slice_axis(reshape(grid, {rows * kRow}), 0, 0, count), dtype), axis, rank);
  }
  Shape values(count);
  std::iota(values.begin(), values.end(), 0);
  return along_axis(integer_vector(builder, values, dtype), axis, rank);
}

Value insert_axis(Value x, int axis) {
  return reshape(x, joined({extents_between(x, 0, axis), {1}, extents_between(x, axis, x.rank())}));
}

Value drop_axes(Value x, const Axes& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) {
      shape.push_back(x.extent(axis));
    } else {
      require(x.extent(axis) == 1, "axis {} has extent {}, not 1", axis, x.extent(axis));
    }
  }
  return reshape(x, shape);
}

Value move_axis(Value x, int from, int to) {
  Axes order = axes_between(0, x.rank());
  order.erase(order.begin() + resolve_axis(from, x.rank()));
  order.insert(order.begin() + resolve_axis(to, x.rank()), from);
  return permute(x, order);
}

Value transposed(Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

Value channels_first(Value x) { return move_axis(x, x.rank() - 1, 1); }

Value channels_last(Value x) { return move_axis(x, 1, x.rank() - 1); }

Value as_matrix(Value x, int first_column_axis) {
  return reshape(x, {element_count(extents_between(x, 0, first_column_axis)),
                     element_count(extents_between(x, first_column_axis, x.rank()))});
}

Value flipped(Value x, const Axes& axes) {
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  for (const int axis : axes) {
    starts[axis] = std::max<int64_t>(x.extent(axis) - 1, 0);
    steps[axis] = -1;
  }
  return slice(x, starts, steps, x.shape());
}

Value element_at(Value x, int axis, int64_t index) {
  return drop_axes(slice_axis(x, axis, index, 1), {axis});
}

Value stack(std::vector<Value> parts, int axis) {
  for (Value& part : parts) part = insert_axis(part, axis);
  return concat(parts, axis);
}

Value take_at(Value x, const Shape& positions, int axis) {
  if (positions.empty()) return slice_axis(x, axis, 0, 0);
  const int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  const auto breaks_run = [&](int64_t earlier, int64_t later) { return later - earlier != step; };
  if (std::adjacent_find(positions.begin(), positions.end(), breaks_run) != positions.end()) {
    const bool fits_i32 = x.extent(axis) <= std::numeric_limits<int32_t>::max();
    return take(x, integer_vector(*x.builder, positions, fits_i32 ? DType::i32 : DType::i64), axis);
  }
  Shape shape = x.shape();
  shape[axis] = std::ssize(positions);
  if (step == 0) return broadcast(slice_axis(x, axis, positions[0], 1), shape);
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  starts[axis] = positions[0];
  steps[axis] = step;
  return slice(x, starts, steps, shape);
}

Value pad_or_crop(Value x, Shape before, Shape after, Value fill) {
  Shape starts(x.rank());
  Shape kept(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    int64_t total = 0;
    const bool overflows = __builtin_add_overflow(before[axis], after[axis], &total) ||
                           __builtin_add_overflow(total, x.extent(axis), &total);
    require_within_limit(!overflows && total <= kMostElements,
                         "the pads of axis {} give too many elements: a tensor may have at most 2^48", axis);
    require(total >= 0, "the pads of axis {} leave no valid extent", axis);
    // A crop may reach past the data, into the padding of the other side.
    starts[axis] = -std::clamp<int64_t>(before[axis], -x.extent(axis), 0);
    before[axis] = std::clamp<int64_t>(before[axis], 0, total);
    kept[axis] = std::min(x.extent(axis) - starts[axis], total - before[axis]);
    after[axis] = total - before[axis] - kept[axis];
  }
  return pad(slice(x, starts, Shape(x.rank(), 1), kept), before, after, fill);
}

Value pad_axis(Value x, int axis, int64_t before, int64_t after, double fill) {
  Shape all_before(x.rank(), 0);
  Shape all_after(x.rank(), 0);
  all_before[axis] = before;
  all_after[axis] = after;
  return pad_or_crop(x, all_before, all_after, scalar_like(x, fill));
}

Value spread(Value x, int axis, int64_t spacing) {
  if (spacing == 1 || x.extent(axis) <= 1) return x;
  Shape shape = x.shape();
  shape[axis] = element_count({shape[axis], spacing});
  const Value interleaved = reshape(pad_axis(insert_axis(x, axis + 1), axis + 1, 0, spacing - 1), shape);
  return slice_axis(interleaved, axis, 0, shape[axis] - (spacing - 1));
}

Value widened(Value x) { return is_float(x.dtype()) && size_of(x.dtype()) < 4 ? cast(x, DType::f32) : x; }

Value clamp(Value x, double lowest, double highest) { return minimum(maximum(x, lowest), highest); }

Value equal(Value left, Value right) { return map(Op::equal, {left, right}); }
Value equal(Value left, double right) { return equal(left, scalar_like(left, right)); }
Value less(Value left, Value right) { return map(Op::less, {left, right}); }
Value less(Value left, double right) { return less(left, scalar_like(left, right)); }
Value less(double left, Value right) { return less(scalar_like(right, left), right); }
Value less_equal(Value left, Value right) { return map(Op::less_equal, {left, right}); }
Value operator&(Value left, Value right) { return map(Op::bit_and, {left, right}); }
Value operator|(Value left, Value right) { return map(Op::bit_or, {left, right}); }
Value operator~(Value x) { return map(Op::bit_not, {x}); }

Value zero_unless(Value condition, Value x) { return select(condition, x, scalar_like(x, 0)); }

Value from_end_if_negative(Value indices, int64_t extent) {
  const Value wide = cast(indices, DType::i64);
  return select(less(wide, 0), wide + static_cast<double>(extent), wide);
}

Value attains(Value x, Value extreme) {
  return is_float(x.dtype()) ? equal(x, extreme) | map(Op::is_nan, {x}) : equal(x, extreme);
}

// The largest element adds exactly 1 to the sum. It is left out, so that far smaller terms still count.
Value log_softmax(Value x, int axis) {
  const Value wide = widened(x);
  const Value shifted = wide - reduce(Op::max, wide, {axis});
  const Value is_largest = equal(shifted, 0);
  const Value ties = reduce(Op::add, cast(is_largest, wide.dtype()), {axis}) - 1;
  const Value others =
      reduce(Op::add, select(is_largest, scalar_like(wide, 0), map(Op::exp, {shifted})), {axis});
  return cast(shifted - map(Op::log1p, {others + ties}), x.dtype());
}

}  // namespace outpace::onnx
