#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ir/custom_call.h"
#include "reference/boxes.h"
#include "reference/evaluator.h"
#include "reference/kernels.h"

namespace outpace::reference {
namespace {

Scalar combined(Op op, DType dtype, Scalar left, Scalar right) {
  const std::array operands = {left, right};
  return evaluate_scalar(op, dtype, dtype, operands.data());
}

bool is_below(DType dtype, Scalar left, Scalar right) {
  if (is_float(dtype)) return left.real < right.real || (std::isnan(right.real) && !std::isnan(left.real));
  if (dtype == DType::u64) return static_cast<uint64_t>(left.integer) < static_cast<uint64_t>(right.integer);
  return left.integer < right.integer;
}

}  // namespace

Tensor scan(const Tensor& x, const Scan& scan) {
  const DType wide = is_float(x.dtype()) ? DType::f64 : x.dtype();
  const int64_t stride = row_major_strides(x.shape())[scan.axis];
  Tensor result(wide, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    const bool is_first = i / stride % x.shape()[scan.axis] == 0;
    result.set(i, is_first ? x.get(i) : combined(scan.op, wide, result.get(i - stride), x.get(i)));
  }
  return result.converted(x.dtype());
}

Tensor sort(const Tensor& x, const Sort& sort, const Shape& shape) {
  const int64_t length = x.shape().back();
  Tensor result(DType::i64, shape);
  Shape positions(length);
  for (int64_t row = 0; row < x.size() / length; ++row) {
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::stable_sort(positions, [&](int64_t left, int64_t right) {
      if (sort.descending) std::swap(left, right);
      return is_below(x.dtype(), x.get(row * length + left), x.get(row * length + right));
    });
    std::copy_n(positions.begin(), shape.back(), result.data<int64_t>() + row * shape.back());
  }
  return result;
}

Tensor scatter(const Tensor& data, const Tensor& rows, const Tensor& updates, const Scatter& scatter) {
  Tensor result(data.dtype(), data.shape());
  std::copy_n(data.bytes(), data.byte_size(), result.bytes());
  const int64_t width = data.shape()[1];
  for (int64_t i = 0; i < updates.size(); ++i) {
    const int64_t row = rows.get(i / width).integer;
    if (row < 0 || row >= data.shape()[0]) continue;
    const int64_t at = row * width + i % width;
    result.set(at, scatter.op ? combined(*scatter.op, data.dtype(), result.get(at), updates.get(i))
                              : updates.get(i));
  }
  return result;
}

Tensor suppress(const Tensor& boxes, const Tensor& eligible, const Tensor& threshold) {
  Tensor result = Tensor::zeros(DType::boolean, eligible.shape());
  std::vector<Box> kept;
  for (int64_t i = 0; i < eligible.size(); ++i) {
    if (i % eligible.shape()[1] == 0) kept.clear();
    const Box box = Box::from_corners(boxes.data<float>() + 4 * i);
    const auto hides = [&](const Box& better) { return better.overlaps(box, *threshold.data<float>()); };
    if (eligible.get(i).integer == 0 || std::ranges::any_of(kept, hides)) continue;
    kept.push_back(box);
    result.set(i, {.integer = 1});
  }
  return result;
}

Tensor custom(const std::vector<Tensor>& inputs, const Custom& custom) {
  require_host_launch(*custom.call);
  std::vector<Tensor> results;
  std::vector<const void*> sources(inputs.size());
  std::vector<void*> targets;
  std::ranges::transform(inputs, sources.begin(), &Tensor::bytes);
  for (const auto& [dtype, shape] : custom.call->result_types)
    targets.push_back(results.emplace_back(dtype, shape).bytes());
  custom.call->on_host({sources, targets});
  return results[custom.result];
}

}  // namespace outpace::reference
