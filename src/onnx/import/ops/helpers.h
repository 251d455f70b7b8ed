#pragma once

#include <limits>
#include <vector>

#include "onnx/import/ops/op_node.h"

// Expressions that several families of operators share. Axes are not negative unless they are int64_t.
namespace outpace::onnx {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

int resolve_axis(int64_t axis, int rank);
Axes resolve_axes(const Shape& axes, int rank);  // in the given order; none may repeat
Axes axes_between(int first, int end);
void require_rank(Value x, int rank, std::string_view what);
// Refuses to repeat a computation more often than a graph can bear.
void require_unrollable(const OpNode& node, int64_t steps);
// For a node that becomes so many parts, or whose import works out a list of so many positions or weights.
void require_few_parts(int64_t count);
void require_short_table(int64_t entries);

Shape extents_between(Value x, int first, int end);
Shape joined(std::initializer_list<Shape> parts);

Value scalar_like(Value x, double value);
Value filled(Builder& builder, DType dtype, const Shape& shape, double value);
Value constant_vector(Builder& builder, DType dtype, const std::vector<double>& values);
Value float_vector(Builder& builder, const std::vector<float>& values, DType dtype = DType::f32);
Value integer_vector(Builder& builder, const Shape& values, DType dtype = DType::i64);
// The elements of `vector` laid along one axis of a tensor of `rank`, ready to broadcast.
Value along_axis(Value vector, int axis, int rank);
// 0 to count - 1, laid out likewise.
Value iota(Builder& builder, int64_t count, int axis, int rank, DType dtype = DType::i64);

Value insert_axis(Value x, int axis);
Value drop_axes(Value x, const Axes& axes);  // each of extent one
Value move_axis(Value x, int from, int to);
Value transposed(Value x);      // swaps the last two axes
Value channels_first(Value x);  // from [N, spatial..., C]
Value channels_last(Value x);
Value as_matrix(Value x, int first_column_axis);
Value flipped(Value x, const Axes& axes);
Value element_at(Value x, int axis, int64_t index);  // without that axis
Value stack(std::vector<Value> parts, int axis);
// Reads known positions, which are in range. It is a view if they are evenly spaced.
Value take_at(Value x, const Shape& positions, int axis);
// Negative amounts remove elements.
Value pad_or_crop(Value x, Shape before, Shape after, Value fill);
Value pad_axis(Value x, int axis, int64_t before, int64_t after, double fill = 0);
// Puts `spacing` - 1 zeros between neighbours along `axis`.
Value spread(Value x, int axis, int64_t spacing);

// 16-bit floats as float32, for squares and long sums.
Value widened(Value x);
Value clamp(Value x, double lowest, double highest);
Value equal(Value left, Value right);
Value equal(Value left, double right);
Value less(Value left, Value right);
Value less(Value left, double right);
Value less(double left, Value right);
Value less_equal(Value left, Value right);
Value operator&(Value left, Value right);
Value operator|(Value left, Value right);
Value operator~(Value x);
Value zero_unless(Value condition, Value x);
Value from_end_if_negative(Value indices, int64_t extent);  // as int64
// Where x equals `extreme`, the result of a min or max over x. NaN counts, since those propagate it.
Value attains(Value x, Value extreme);
Value log_softmax(Value x, int axis);

}  // namespace outpace::onnx
