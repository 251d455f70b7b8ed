#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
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

Tensor suppress(const std::vector<Tensor>& inputs, const Shape& shape) {
  const Tensor& scores = inputs[1];
  const int64_t classes = scores.shape()[1], length = scores.shape()[2], rows = scores.size() / length;
  const int64_t most = std::min(inputs[4].get(0).integer, (shape[0] - 1) / rows);
  const float floor = *inputs[2].data<float>(), overlap = *inputs[3].data<float>();
  Tensor result = Tensor::zeros(DType::i64, shape);
  int64_t& count = result.data<int64_t>()[shape[0] - 1];
  for (int64_t row = 0; row < rows; ++row) {
    const float* const own = scores.data<float>() + row * length;
    Shape order(length);
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](int64_t i) { return !(own[i] > floor); });
    std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return own[i]; });
    std::vector<Box> kept;
    for (const int64_t i : order) {
      const Box box = Box::from_corners(inputs[0].data<float>() + 4 * (row / classes * length + i));
      const auto hides = [&](const Box& better) { return better.overlaps(box, overlap); };
      if (std::ssize(kept) >= most || std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      result.data<int64_t>()[count++] = row * length + i;
    }
  }
  return result;
}

Tensor fourier(const Tensor& x, const Tensor& roots, const Shape& shape) {
  using Complex = std::complex<double>;
  const int64_t length = x.shape()[1], parts = x.shape()[2];
  Tensor result(DType::f64, shape);
  for (int64_t bin = 0; bin < shape[0] * shape[1]; ++bin) {
    Complex sum;
    for (int64_t time = 0; time < length; ++time) {
      const double* const sample = x.data<double>() + (bin / shape[1] * length + time) * parts;
      sum += Complex(sample[0], parts == 2 ? sample[1] : 0) *
             roots.data<Complex>()[bin % shape[1] * time % length];
    }
    result.data<Complex>()[bin] = sum;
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
