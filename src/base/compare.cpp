#include "base/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace outpace {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double distance(const Tensor& actual, const Tensor& expected, int64_t index) {
  const DType dtype = expected.dtype();
  if (actual.dtype() == dtype && !is_float(dtype)) {
    // Subtracting first keeps apart 64-bit integers that round to one double.
    const auto left = static_cast<uint64_t>(actual.get(index).integer);
    const auto right = static_cast<uint64_t>(expected.get(index).integer);
    const bool less =
        dtype == DType::u64 ? left < right : static_cast<int64_t>(left) < static_cast<int64_t>(right);
    return static_cast<double>(less ? right - left : left - right);
  }
  const double left = actual.real_at(index);
  const double right = expected.real_at(index);
  if (left == right || (std::isnan(left) && std::isnan(right))) return 0;
  return std::isfinite(left) && std::isfinite(right) ? std::abs(left - right) : kInfinity;
}

}  // namespace

Difference difference(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return {kInfinity, kInfinity, 0, false};
  Difference result = {.same_shape_and_type = actual.dtype() == expected.dtype()};
  // The wider exponent holds the square of any double.
  long double error_squares = 0;
  long double expected_squares = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double error = distance(actual, expected, i);
    result.max_abs = std::max(result.max_abs, error);
    error_squares += static_cast<long double>(error) * error;
    const double magnitude = std::abs(expected.real_at(i));
    if (!std::isfinite(magnitude)) continue;
    result.max_magnitude = std::max(result.max_magnitude, magnitude);
    expected_squares += static_cast<long double>(magnitude) * magnitude;
  }
  result.relative_l2 =
      static_cast<double>(std::sqrt(error_squares / (expected_squares > 0 ? expected_squares : 1)));
  return result;
}

bool is_finite(const Tensor& tensor) {
  if (tensor.dtype() == DType::f64)
    return std::all_of(tensor.data<double>(), tensor.data<double>() + tensor.size(),
                       [](double x) { return std::isfinite(x); });
  const Tensor floats = tensor.converted(DType::f32);
  return std::all_of(floats.data<float>(), floats.data<float>() + floats.size(),
                     [](float x) { return std::isfinite(x); });
}

}  // namespace outpace
