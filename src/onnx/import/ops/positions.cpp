#include "onnx/import/ops/positions.h"

#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {
namespace {

// `which` is min for the first position and max for the last.
Value position_of_extreme(Op op, Value x, int axis, Op which) {
  const Value positions = positions_along(x, axis);
  const double miss = which == Op::min ? static_cast<double>(x.extent(axis)) : -1;
  const Value hits = attains(x, reduce(op, x, {axis}));
  return reduce(which, select(hits, positions, scalar_like(positions, miss)), {axis});
}

}  // namespace

Value flat_positions(Builder& builder, const Shape& shape) {
  Value positions = filled(builder, DType::i64, shape, 0);
  const Shape strides = row_major_strides(shape);
  const int rank = static_cast<int>(shape.size());
  for (int axis = 0; axis < rank; ++axis)
    positions = positions + iota(builder, shape[axis], axis, rank) * static_cast<double>(strides[axis]);
  return positions;
}

Value positions_along(Value x, int axis) {
  const bool fits_i32 = x.extent(axis) < std::numeric_limits<int32_t>::max();
  return iota(*x.builder, x.extent(axis), axis, x.rank(), fits_i32 ? DType::i32 : DType::i64);
}

Value first_extreme(Op op, Value x, int axis) { return position_of_extreme(op, x, axis, Op::min); }

Value last_extreme(Op op, Value x, int axis) { return position_of_extreme(op, x, axis, Op::max); }

}  // namespace outpace::onnx
