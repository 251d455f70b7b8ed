#include <algorithm>
#include <array>
#include <functional>

#include "base/strided.h"
#include "reference/evaluator.h"
#include "reference/kernels.h"

namespace outpace::reference {
namespace {

// Array 0 is the result, and array i + 1 is operand i.
StridedLoop loop_over(const std::vector<Tensor>& operands, const Shape& shape) {
  std::vector<Shape> strides = {row_major_strides(shape)};
  for (const Tensor& operand : operands) strides.push_back(broadcast_strides(operand.shape()));
  return {shape, strides};
}

// Each step is 0 or 1, because the operands are dense.
template <typename T, typename Function>
Tensor map_pairs(const std::vector<Tensor>& operands, const Shape& shape, Function function) {
  Tensor result(operands[0].dtype(), shape);
  const StridedLoop loop = loop_over(operands, shape);
  const int64_t x_step = loop.step(1);
  const int64_t y_step = loop.step(2);
  loop.for_each_run([&](const int64_t* offsets, int64_t length) {
    T* out = result.data<T>() + offsets[0];
    const T* x = operands[0].data<T>() + offsets[1];
    const T* y = operands[1].data<T>() + offsets[2];
    if (x_step == 1 && y_step == 1) {
      for (int64_t i = 0; i < length; ++i) out[i] = function(x[i], y[i]);
    } else if (x_step == 1) {
      for (int64_t i = 0; i < length; ++i) out[i] = function(x[i], y[0]);
    } else {
      for (int64_t i = 0; i < length; ++i) out[i] = function(x[0], y[i * y_step]);
    }
  });
  return result;
}

Tensor map_scalars(Op op, const std::vector<Tensor>& operands, DType dtype, const Shape& shape) {
  Tensor result(dtype, shape);
  const StridedLoop loop = loop_over(operands, shape);
  loop.for_each_run([&](const int64_t* offsets, int64_t length) {
    std::array<Scalar, 3> values;
    for (int64_t i = 0; i < length; ++i) {
      for (int k = 0; k < operands.size(); ++k)
        values[k] = operands[k].get(offsets[k + 1] + i * loop.step(k + 1));
      result.set(offsets[0] + i, evaluate_scalar(op, operands.back().dtype(), dtype, values.data()));
    }
  });
  return result;
}

}  // namespace

Tensor reinterpreted(const Tensor& x, DType dtype) {
  Tensor result(dtype, x.shape());
  std::copy_n(x.bytes(), x.byte_size(), result.bytes());
  return result;
}

Tensor float8_numbers(const Tensor& codes) {
  Tensor numbers(DType::f32, codes.shape());
  std::transform(codes.data<uint8_t>(), codes.data<uint8_t>() + codes.size(), numbers.data<float>(), from_f8);
  return numbers;
}

Tensor map(Op op, const std::vector<Tensor>& operands, DType dtype, const Shape& shape) {
  if (op == Op::cast && operands[0].shape() == shape) return operands[0].converted(dtype);
  if (op == Op::bit_cast)
    return reinterpreted(operands[0].gathered(shape, broadcast_strides(operands[0].shape()), 0), dtype);
  if (dtype == DType::f32) {
    if (op == Op::add) return map_pairs<float>(operands, shape, std::plus<>());
    if (op == Op::sub) return map_pairs<float>(operands, shape, std::minus<>());
    if (op == Op::mul) return map_pairs<float>(operands, shape, std::multiplies<>());
    if (op == Op::div) return map_pairs<float>(operands, shape, std::divides<>());
  }
  if (dtype == DType::u8) {  // as in packing and unpacking weights
    if (op == Op::add) return map_pairs<uint8_t>(operands, shape, std::plus<>());
    if (op == Op::mul) return map_pairs<uint8_t>(operands, shape, std::multiplies<>());
    if (op == Op::bit_and) return map_pairs<uint8_t>(operands, shape, std::bit_and<>());
    if (op == Op::shift_right)
      return map_pairs<uint8_t>(operands, shape,
                                [](int bits, int places) { return places < 8 ? bits >> places : 0; });
  }
  if (op == Op::from_float8 && operands[0].shape() == shape) return float8_numbers(operands[0]);
  return map_scalars(op, operands, dtype, shape);
}

}  // namespace outpace::reference
