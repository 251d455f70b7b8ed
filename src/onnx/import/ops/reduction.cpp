#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/positions.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

using Formula = Value (*)(Value x, const Axes& axes);

Value real_valued(Value x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::f64); }

template <Op op>
Value plain(Value x, const Axes& axes) {
  return reduce(op, x, axes);
}

Value l1(Value x, const Axes& axes) { return reduce(Op::add, map(Op::abs, {x}), axes); }

Value sum_square(Value x, const Axes& axes) { return reduce(Op::add, widened(x) * widened(x), axes); }

Value l2(Value x, const Axes& axes) { return map(Op::sqrt, {sum_square(real_valued(x), axes)}); }

Value log_sum(Value x, const Axes& axes) { return map(Op::log, {reduce(Op::add, real_valued(x), axes)}); }

Value log_sum_exp(Value x, const Axes& axes) {
  x = real_valued(x);
  const Value largest = reduce(Op::max, x, axes);
  const Value shift = zero_unless(less(map(Op::abs, {largest}), kInfinity), largest);
  return log_sum(map(Op::exp, {x - shift}), axes) + shift;
}

Value keep_or_drop(const OpNode& node, Value reduced, const Axes& axes) {
  return node.flag("keepdims", true) ? reduced : drop_axes(reduced, axes);
}

Value reduce_by(const OpNode& node, Formula formula, int axes_input_since) {
  const Value x = node.input(0);
  Axes axes;
  for (const int64_t axis : node.moved_integers("axes", axes_input_since, 1).value_or(Shape{})) {
    axes.push_back(resolve_axis(axis, x.rank()));
  }
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = axes_between(0, x.rank());
  return keep_or_drop(node, cast(formula(x, axes), x.dtype()), axes);
}

template <Formula formula, int axes_input_since = 18>
Value reduction(const OpNode& node) {
  return reduce_by(node, formula, axes_input_since);
}

template <Op op>
Value arg_extreme(const OpNode& node) {
  const Value x = node.input(0);
  const int axis = resolve_axis(node.integer("axis", 0), x.rank());
  const Value position = (node.flag("select_last_index") ? last_extreme : first_extreme)(op, x, axis);
  return keep_or_drop(node, cast(position, DType::i64), {axis});
}

Value hardmax_along(Value x, int axis) {
  return cast(equal(positions_along(x, axis), first_extreme(Op::max, x, axis)), x.dtype());
}

// Before opset 13, these span every axis from the given one on.
template <Value (*formula)(Value x, int axis)>
Value along_rows(const OpNode& node) {
  const Value x = node.input(0);
  const int axis = resolve_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), x.rank());
  if (node.opset() >= 13 || axis == x.rank() - 1) return formula(x, axis);
  return reshape(formula(as_matrix(x, axis), 1), x.shape());
}

template <Op op>
Value cumulative(const OpNode& node) {
  const int axis = resolve_axis(node.known_integer(1), node.input(0).rank());
  const Axes reversed = node.flag("reverse") ? Axes{axis} : Axes{};
  const Value totals = scan(op, flipped(node.input(0), reversed), axis);
  return flipped(node.flag("exclusive") ? pad_axis(totals, axis, 1, -1, op == Op::mul ? 1 : 0) : totals,
                 reversed);
}

Value log_add_exp(Value left, Value right) {
  const Value high = map(Op::max, {left, right}), low = map(Op::min, {left, right});
  const Value sum = high + map(Op::log1p, {map(Op::exp, {low - high})});
  return select(less(map(Op::abs, {high}), kInfinity), sum, high);
}

// No one shift suits every prefix, so the prefixes double in length from round to round.
Value cumulative_log_sum_exp(const OpNode& node) {
  Value x = widened(node.input(0));
  const int axis = resolve_axis(node.integer("axis", 0), x.rank());
  for (int64_t length = 1; length < x.extent(axis); length *= 2)
    x = log_add_exp(x, pad_axis(x, axis, length, -length, -kInfinity));
  return cast(x, node.input(0).dtype());
}

}  // namespace

OpTable reduction_ops() {
  return {
      {"ArgMax", arg_extreme<Op::max>},
      {"ArgMin", arg_extreme<Op::min>},
      {"CumProd", cumulative<Op::mul>},
      {"CumSum", cumulative<Op::add>},
      {"Hardmax", along_rows<hardmax_along>},
      {"LogCumSumExp", cumulative_log_sum_exp},
      {"LogSoftmax", along_rows<log_softmax>},
      {"ReduceL1", reduction<l1>},
      {"ReduceL2", reduction<l2>},
      {"ReduceLogSum", reduction<log_sum>},
      {"ReduceLogSumExp", reduction<log_sum_exp>},
      {"ReduceMax", reduction<plain<Op::max>>},
      {"ReduceMean", reduction<mean>},
      {"ReduceMin", reduction<plain<Op::min>>},
      {"ReduceProd", reduction<plain<Op::mul>>},
      {"ReduceSum", reduction<plain<Op::add>, 13>},
      {"ReduceSumSquare", reduction<sum_square>},
      {"Softmax", along_rows<softmax>},
  };
}

}  // namespace outpace::onnx
