#include "ir/decompose.h"

#include <limits>

#include "base/error.h"

namespace outpace {
namespace {

// Squares, sums and unscaled scores overflow or lose too much in the 16-bit types.
Value widened(Value x) { return size_of(x.dtype()) < 4 ? cast(x, DType::f32) : x; }

Value define_softmax(Value x, int axis) {
  const Value weights = map(Op::exp, {x - reduce(Op::max, x, {axis})});
  return weights / reduce(Op::add, weights, {axis});
}

Value define_norm(Value x, const Norm& norm) {
  const Value deviation = norm.centered ? x - mean(x, norm.axes) : x;
  const Value variance = mean(deviation * deviation, norm.axes);
  return deviation * (1.0 / map(Op::sqrt, {variance + norm.epsilon}));
}

Value define_attention(Value node) {
  constexpr int kKeyAxis = 3;
  const Attention attention = node.node().as<Attention>();
  const Value query = widened(node.input(0));
  const Value key = widened(node.input(1));
  Value scores = matmul(query, permute(key, {0, 1, 3, 2}));
  if (attention.scale != 1) scores = scores * attention.scale;
  const auto number = [&](double value) { return node.builder->scalar(query.dtype(), value); };
  const Value lowest = number(-std::numeric_limits<double>::infinity());
  const auto [bias, mask, length] = attention.extras_among(node.node().inputs);
  if (mask) scores = select({node.builder, *mask}, scores, number(*attention.fill));
  if (bias) scores = scores + widened({node.builder, *bias});
  Value values = widened(node.input(2));
  if (length) {
    const Value is_read = prefix(reshape({node.builder, *length}, {}), key.extent(2));
    scores = select(is_read, scores, lowest);
    values = select(reshape(is_read, {key.extent(2), 1}), values, number(0));
  }
  Value weights = softmax(scores, kKeyAxis);
  if (attention.zeroed == Attention::Zeroed::masked_rows) {
    weights = select(map(Op::equal, {reduce(Op::max, scores, {kKeyAxis}), lowest}), number(0), weights);
  } else if (attention.zeroed == Attention::Zeroed::nan_rows) {
    weights = select(map(Op::is_nan, {weights}), number(0), weights);
  }
  return matmul(weights, values);
}

Value define_packed_matmul(Value node) {
  const PackedWeights packing = node.node().as<PackedWeights>();
  const int64_t per_byte = packing.per_byte, block = packing.block;
  const int64_t columns = node.extent(1), depth = node.input(0).extent(1);
  Value codes = node.input(1);
  if (per_byte == 2) {
    const Value shifts = node.builder->constant(Tensor::of(DType::u8, {2, 1}, {0, 4}));
    codes = map(Op::shift_right, {reshape(codes, {columns / 2, 1, depth}), shifts});
    codes = reshape(map(Op::bit_and, {codes, node.builder->scalar(DType::u8, 15)}), {columns, depth});
  }
  const auto repeated = [&](Value each) {
    const int64_t blocks = each.extent(1);
    const Value covering = reshape(broadcast(reshape(each, {columns, blocks, 1}), {columns, blocks, block}),
                                   {columns, blocks * block});
    return cast(slice_axis(covering, 1, 0, depth), DType::f32);
  };
  const Value weights = (cast(codes, DType::f32) - repeated(node.input(3))) * repeated(node.input(2));
  return matmul(node.input(0), permute(cast(weights, node.dtype()), {1, 0}));
}

}  // namespace

Value decompose(Value value) {
  const Node node = value.node();  // a copy, since adding nodes moves the original
  switch (node.kind) {
    case Kind::softmax:
      return cast(define_softmax(widened(value.input(0)), node.as<Softmax>().axis), node.dtype);
    case Kind::norm: return cast(define_norm(widened(value.input(0)), node.as<Norm>()), node.dtype);
    case Kind::attention: return cast(define_attention(value), node.dtype);
    case Kind::matmul: return define_packed_matmul(value);
    default: fail(ErrorKind::internal, "internal error: a {} node has no decomposition", name_of(node.kind));
  }
}

}  // namespace outpace
