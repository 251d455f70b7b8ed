#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/typing.h"

namespace outpace {
namespace {

// A checked node that is not yet in the graph. `shape` and `dtype` are for the kinds that state them.
Node typed_node(Kind kind, const std::vector<Value>& inputs, Attributes attributes, Shape shape = {},
                DType dtype = DType::f32) {
  if (inputs.empty()) fail(ErrorKind::invalid_model, "invalid {}: it needs an operand", name_of(kind));
  Node node = {kind, dtype, std::move(shape), {}, std::move(attributes)};
  node.inputs.reserve(inputs.size());
  for (const Value& input : inputs) {
    ensure(input.builder != nullptr && input.builder == inputs[0].builder, "operands belong to one builder");
    node.inputs.push_back(input.id);
  }
  ResultType type = result_type(inputs[0].builder->graph(), node);
  node.dtype = type.dtype;
  node.shape = std::move(type.shape);
  return node;
}

Value add_node(Kind kind, const std::vector<Value>& inputs, Attributes attributes, Shape shape = {}) {
  Node node = typed_node(kind, inputs, std::move(attributes), std::move(shape));
  return inputs[0].builder->add(std::move(node));
}

// For nodes that change nothing when they keep the shape of `x`.
Value add_unless_same_shape(Value x, Node node) {
  return node.shape == x.node().shape ? x : x.builder->add(std::move(node));
}

Shape with_rank(Shape shape, size_t rank) {
  if (rank > shape.size()) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

int64_t checked_extent(Value x, int axis) {
  if (axis < 0)
    fail(ErrorKind::invalid_model, "a tensor of shape {} has no axis {}", to_string(x.shape()), axis);
  return x.extent(axis);
}

Value scalar_like(Value x, double value) { return x.builder->scalar(x.dtype(), value); }

Value for_routine(Value x) { return cast(x, routine_type(x.dtype())); }

}  // namespace

Shape broadcast_shapes(const Shape& left, const Shape& right) {
  Shape shape = with_rank(left, right.size());
  const Shape other = with_rank(right, left.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) shape[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != shape[axis]) {
      fail(ErrorKind::invalid_model, "the shapes {} and {} do not broadcast", to_string(left),
           to_string(right));
    }
  }
  return shape;
}

Value map(Op op, std::vector<Value> operands) {
  ensure(!is_cast(op), "a cast is made by cast() or bit_cast()");
  Shape shape;
  for (const Value& operand : operands) {
    const Shape& own = operand.node().shape;
    if (shape.empty()) shape = own;
    if (shape != own && !own.empty()) shape = broadcast_shapes(shape, own);
  }
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return add_node(Kind::map, operands, op);
}

Value cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder->add(typed_node(Kind::map, {x}, Op::cast, {}, dtype));
}

Value bit_cast(Value x, DType dtype) {
  const auto reinterpreted = [&](Value from, DType to) {
    return x.builder->add(typed_node(Kind::map, {from}, Op::bit_cast, {}, to));
  };
  if (x.dtype() == dtype) return x;
  if (is_float(x.dtype())) {
    const bool undoes = x.kind() == Kind::map && x.node().as<Op>() == Op::bit_cast;
    x = undoes ? x.input(0) : reinterpreted(x, unsigned_like(x.dtype()));
  }
  return is_float(dtype) ? reinterpreted(cast(x, unsigned_like(dtype)), dtype) : cast(x, dtype);
}

Value to_float8(Value x) { return add_node(Kind::map, {cast(x, DType::f32)}, Op::to_float8); }

Value from_float8(Value codes) { return add_node(Kind::map, {codes}, Op::from_float8); }

Value select(Value condition, Value if_true, Value if_false) {
  return map(Op::select, {condition, if_true, if_false});
}

Value reduce(Op op, Value x, Axes axes) {
  std::sort(axes.begin(), axes.end());
  const bool changes_nothing = axes.empty();
  Node node = typed_node(Kind::reduce, {x}, Reduce{op, std::move(axes)});
  return changes_nothing ? x : x.builder->add(std::move(node));
}

Value mean(Value x, const Axes& axes) {
  if (axes.empty()) return x;
  // Neither the sum nor the count need fit a narrow type.
  const DType least = is_float(x.dtype()) ? DType::f32 : DType::i64;
  const DType wide = size_of(x.dtype()) < size_of(least) ? least : x.dtype();
  const Value sum = reduce(Op::add, cast(x, wide), axes);
  return cast(sum / static_cast<double>(element_count(permuted(x.shape(), axes))), x.dtype());
}

Value gather(Value data, const std::vector<Value>& indices, Axes sources, const Shape& shape) {
  std::vector<Value> inputs = {data};
  for (const Value& index : indices) inputs.push_back(broadcast(index, shape));
  return add_node(Kind::gather, inputs, Gather{std::move(sources)}, shape);
}

Value take(Value data, Value indices, int axis) {
  checked_extent(data, axis);
  const Shape from = data.shape();
  const Shape trailing(from.begin() + axis + 1, from.end());
  Axes sources(from.size());
  for (int i = 0; i < data.rank(); ++i) sources[i] = i < axis ? i : i + indices.rank() - 1;
  sources[axis] = Gather::kIndexed;
  const Shape shape = joined(joined({from.begin(), from.begin() + axis}, indices.shape()), trailing);
  const Shape aligned = with_rank(joined(indices.shape(), Shape(trailing.size(), 1)), shape.size());
  return gather(data, {reshape(indices, aligned)}, std::move(sources), shape);
}

Value reshape(Value x, Shape shape) {
  if (x.node().shape == shape) return x;
  return add_node(Kind::reshape, {x}, {}, std::move(shape));
}

Value permute(Value x, Axes order) {
  const bool changes_nothing = std::is_sorted(order.begin(), order.end());
  Node node = typed_node(Kind::permute, {x}, Permute{std::move(order)});
  return changes_nothing ? x : x.builder->add(std::move(node));
}

Value broadcast(Value x, const Shape& shape) {
  if (x.node().shape == shape) return x;
  const Value aligned = reshape(x, with_rank(x.shape(), shape.size()));
  return add_unless_same_shape(aligned, typed_node(Kind::broadcast, {aligned}, {}, shape));
}

Value slice(Value x, Shape starts, Shape steps, Shape shape) {
  // A step that is never taken may be huge, and would overflow the strides made from it.
  for (size_t axis = 0; axis < std::min(steps.size(), shape.size()); ++axis) {
    if (shape[axis] <= 1) steps[axis] = 1;
  }
  const bool in_order = steps == Shape(steps.size(), 1);
  Node node = typed_node(Kind::slice, {x}, Slice{std::move(starts), std::move(steps)}, std::move(shape));
  return in_order ? add_unless_same_shape(x, std::move(node)) : x.builder->add(std::move(node));
}

Value slice_axis(Value x, int axis, int64_t start, int64_t count) {
  checked_extent(x, axis);
  Shape starts(x.rank(), 0);
  Shape shape = x.shape();
  starts[axis] = start;
  shape[axis] = count;
  return slice(x, std::move(starts), Shape(x.rank(), 1), std::move(shape));
}

Value pad(Value x, Shape before, Shape after, Value fill) {
  return add_unless_same_shape(x, typed_node(Kind::pad, {x, fill}, Pad{std::move(before), std::move(after)}));
}

Value concat(const std::vector<Value>& parts, int axis) {
  Node node = typed_node(Kind::concat, parts, Concat{axis});
  return parts.size() == 1 ? parts[0] : parts[0].builder->add(std::move(node));
}

Value window(Value x, Window window) {
  return add_unless_same_shape(x, typed_node(Kind::window, {x}, std::move(window)));
}

Value prefix(Value length, int64_t extent) { return add_node(Kind::prefix, {length}, {}, {extent}); }

Value append(Value first, Value second, Value start, int axis) {
  return add_node(Kind::append, {first, second, start}, Append{axis});
}

Value matmul(Value left, Value right) {
  if (left.rank() == 0 || right.rank() == 0 || left.extent(-1) != right.extent(right.rank() == 1 ? 0 : -2)) {
    fail(ErrorKind::invalid_model, "invalid matmul of shapes {} and {}: the inner extents differ",
         to_string(left.shape()), to_string(right.shape()));
  }
  const int64_t inner = left.extent(-1);
  const int64_t rows = left.rank() == 1 ? 1 : left.extent(-2);
  const int64_t columns = right.rank() == 1 ? 1 : right.extent(-1);
  const Shape right_batch = batch_of(with_rank(right.shape(), 2));
  const Shape batch = broadcast_shapes(batch_of(with_rank(left.shape(), 2)), right_batch);
  Shape shape = batch;
  if (left.rank() > 1) shape.push_back(rows);
  if (right.rank() > 1) shape.push_back(columns);

  if (element_count(right_batch) == 1) {
    left = reshape(left, {element_count(batch) * rows, inner});
    right = reshape(right, {inner, columns});
  } else {
    left = broadcast(left, joined(batch, {rows, inner}));
    right = broadcast(right, joined(batch, {inner, columns}));
  }
  return reshape(add_node(Kind::matmul, {left, right}, {}), std::move(shape));
}

Value packed_matmul(Value left, Value codes, Value scales, Value zero_points, PackedWeights packing) {
  return add_node(Kind::matmul, {left, codes, scales, zero_points}, packing);
}

Value conv(Value x, Value weights, Conv conv) { return add_node(Kind::conv, {x, weights}, std::move(conv)); }

Value softmax(Value x, int axis) { return add_node(Kind::softmax, {x}, Softmax{axis}); }

Value norm(Value x, Norm norm) {
  std::sort(norm.axes.begin(), norm.axes.end());
  return add_node(Kind::norm, {x}, std::move(norm));
}

Value attention(Value query, Value key, Value value, std::optional<Value> bias, Attention attention,
                std::optional<Value> mask, std::optional<Value> length) {
  std::vector<Value> inputs = {query, key, value};
  for (const std::optional<Value>& each : {bias, mask}) {
    if (each)
      inputs.push_back(broadcast(*each, {query.extent(0), query.extent(1), query.extent(2), key.extent(2)}));
  }
  if (length) inputs.push_back(reshape(*length, {1, 1, 1, 1}));
  attention.has_length = length.has_value();
  return add_node(Kind::attention, inputs, attention);
}

Value scan(Op op, Value x, int axis) {
  Node node = typed_node(Kind::scan, {for_routine(x)}, Scan{op, axis});
  return x.extent(axis) <= 1 ? x : cast(x.builder->add(std::move(node)), x.dtype());
}

Value sorted_positions(Value x, bool descending, int64_t count) {
  Shape shape = with_rank(x.shape(), 1);
  shape.back() = count;
  return add_node(Kind::sort, {for_routine(x)}, Sort{descending}, std::move(shape));
}

Value scatter(Value data, Value rows, Value updates, std::optional<Op> op) {
  if (rows.shape() == Shape{0}) return data;
  if (!op || updates.dtype() != data.dtype())
    return add_node(Kind::scatter, {data, rows, updates}, Scatter{op});
  return cast(add_node(Kind::scatter, {for_routine(data), rows, for_routine(updates)}, Scatter{op}),
              data.dtype());
}

Value suppress(Value boxes, Value scores, Value floor, Value overlap, Value most, int64_t room_in_a_row) {
  return add_node(Kind::suppress, {boxes, scores, floor, overlap, most}, Suppress{},
                  {element_count({scores.extent(0), scores.extent(1), room_in_a_row}) + 1});
}

Value fourier(Value x, Value roots, int64_t frequencies) {
  return add_node(Kind::fourier, {x, roots}, Fourier{}, {x.extent(0), frequencies, 2});
}

Value recurrence(Value driven, Value weights, Value bias, Value states, Value lengths, Recurrence layer) {
  const std::vector<Value> inputs = {for_routine(driven), for_routine(weights), for_routine(bias),
                                     for_routine(states), cast(lengths, DType::i32)};
  return cast(add_node(Kind::recurrence, inputs, layer), driven.dtype());
}

Value operator+(Value left, Value right) { return map(Op::add, {left, right}); }
Value operator-(Value left, Value right) { return map(Op::sub, {left, right}); }
Value operator*(Value left, Value right) { return map(Op::mul, {left, right}); }
Value operator/(Value left, Value right) { return map(Op::div, {left, right}); }
Value operator+(Value left, double right) { return left + scalar_like(left, right); }
Value operator-(Value left, double right) { return left - scalar_like(left, right); }
Value operator*(Value left, double right) { return left * scalar_like(left, right); }
Value operator/(Value left, double right) { return left / scalar_like(left, right); }
Value operator-(double left, Value right) { return scalar_like(right, left) - right; }
Value operator/(double left, Value right) { return scalar_like(right, left) / right; }
Value operator-(Value x) { return map(Op::neg, {x}); }
Value maximum(Value x, double bound) { return map(Op::max, {x, scalar_like(x, bound)}); }
Value minimum(Value x, double bound) { return map(Op::min, {x, scalar_like(x, bound)}); }

}  // namespace outpace
