#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "base/parallel.h"
#include "reference/evaluator.h"
#include "reference/kernels.h"

namespace outpace::reference {
namespace {

constexpr int64_t kElementsPerTask = 1 << 16;
constexpr double kLowest = -std::numeric_limits<double>::infinity();

// The order of axes that makes each set of elements combined over `axes` one contiguous row.
Axes order_with_last(const Axes& axes, size_t rank) {
  Axes order;
  for (int axis = 0; axis < rank; ++axis) {
    if (!std::binary_search(axes.begin(), axes.end(), axis)) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  return order;
}

void for_each_row(int64_t count, int64_t length, const std::function<void(int64_t)>& work) {
  parallel_ranges(count, kElementsPerTask / (length + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) work(row);
  });
}

// Lets `rewrite` change a double-precision copy of each row over `axes`. `x` is not empty.
Tensor with_rows_rewritten(const Tensor& x, const Axes& axes,
                           const std::function<void(std::span<double>)>& rewrite) {
  const Axes order = order_with_last(axes, x.shape().size());
  const Tensor rows = permute(x, order);
  const int64_t length = element_count(permuted(x.shape(), axes));
  Tensor result(x.dtype(), rows.shape());
  for_each_row(x.size() / length, length, [&](int64_t row) {
    std::vector<double> values(length);
    for (int64_t i = 0; i < length; ++i) values[i] = rows.get(row * length + i).real;
    rewrite(values);
    for (int64_t i = 0; i < length; ++i) result.set(row * length + i, Scalar::of(x.dtype(), values[i]));
  });
  Axes inverse(order.size());
  for (int axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return permute(result, inverse);
}

double sum(std::span<double> row) { return std::accumulate(row.begin(), row.end(), 0.0); }

}  // namespace

Tensor reduce(const Tensor& x, const Reduce& reduce, const Shape& shape) {
  const Tensor rows = permute(x, order_with_last(reduce.axes, shape.size()));
  const int64_t length = element_count(permuted(x.shape(), reduce.axes));
  const DType wide = is_float(x.dtype()) ? DType::f64 : x.dtype();
  Tensor result(wide, shape);
  for_each_row(result.size(), length, [&](int64_t row) {
    Scalar total = identity_of(reduce.op, wide);
    for (int64_t i = 0; i < length; ++i) {
      const std::array operands = {total, rows.get(row * length + i)};
      total = evaluate_scalar(reduce.op, wide, wide, operands.data());
    }
    result.set(row, total);
  });
  return result.converted(x.dtype());
}

Tensor softmax(const Tensor& x, int axis, Attention::Zeroed zeroed) {
  if (x.size() == 0) return x;
  return with_rows_rewritten(x, {axis}, [&](std::span<double> row) {
    if (zeroed == Attention::Zeroed::masked_rows &&
        std::count(row.begin(), row.end(), kLowest) == row.size()) {
      return std::fill(row.begin(), row.end(), 0.0);
    }
    const double largest = *std::max_element(row.begin(), row.end());
    for (double& value : row) value = std::exp(value - largest);
    const double total = sum(row);
    const bool is_zeroed = zeroed == Attention::Zeroed::nan_rows && std::isnan(total);
    for (double& value : row) value = is_zeroed ? 0 : value / total;
  });
}

Tensor norm(const Tensor& x, const Norm& norm) {
  if (x.size() == 0) return x;
  return with_rows_rewritten(x, norm.axes, [&](std::span<double> row) {
    const auto count = static_cast<double>(row.size());
    const double mean = norm.centered ? sum(row) / count : 0;
    for (double& value : row) value -= mean;
    const double variance = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / count;
    const double deviation = std::sqrt(variance + norm.epsilon);
    for (double& value : row) value /= deviation;
  });
}

}  // namespace outpace::reference
