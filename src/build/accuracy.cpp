#include "build/accuracy.h"

#include <algorithm>
#include <cmath>

#include "base/compare.h"
#include "base/error.h"

namespace outpace {
namespace {

double limit_at(Precision precision) {
  switch (precision) {
    case Precision::fp32: return 1e-4;
    case Precision::tf32:
    case Precision::fp16: return 1e-2;
    case Precision::bf16: return 5e-2;
  }
  return 0;
}

std::string integer_problem(const Tensor& actual, const Tensor& expected) {
  int64_t differing = 0, first = 0;
  for (int64_t i = 0; i < actual.size(); ++i) {
    if (actual.get(i).integer != expected.get(i).integer && differing++ == 0) first = i;
  }
  if (differing == 0) return "";
  return fmt::format("{} of {} elements differ; element {} is {} instead of {}", differing, actual.size(),
                     first, actual.get(first).integer, expected.get(first).integer);
}

}  // namespace

double Tolerance::for_type(DType dtype) const {
  if (!is_float(dtype)) return 0;
  if (fixed) return *fixed;
  if (dtype == DType::f16) return std::max(limit_at(precision), limit_at(Precision::fp16));
  return limit_at(dtype == DType::bf16 ? Precision::bf16 : precision);
}

double Tolerance::for_output(const std::string& name, DType dtype) const {
  // Two runs differ by about the noise, and by chance by more. A limit above the cap would pass wrong
  // results.
  constexpr double kMargin = 2, kCap = 0.25;
  const auto found = noise.find(name);
  if (fixed || !is_float(dtype) || found == noise.end()) return for_type(dtype);
  return std::max(for_type(dtype), std::min(kMargin * found->second, kCap));
}

OutputCheck check_output(const NamedTensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  const Tensor& tensor = actual.tensor;
  OutputCheck check{actual.name, tensor.dtype(), tensor.shape(), HUGE_VAL,
                    tolerance.for_output(actual.name, tensor.dtype())};
  if (tensor.dtype() != expected.dtype() || tensor.shape() != expected.shape()) {
    check.problem = fmt::format("expected {} {}", name_of(expected.dtype()), to_string(expected.shape()));
    return check;
  }
  check.relative_l2_error = difference(tensor, expected).relative_l2;
  if (!is_float(tensor.dtype())) {
    check.problem = integer_problem(tensor, expected);
  } else if (std::isinf(check.relative_l2_error)) {
    check.problem = "NaN or infinity differs from what is expected";
  } else if (check.relative_l2_error > check.tolerance) {
    check.problem = "the error is above the limit";
  }
  return check;
}

std::vector<OutputCheck> check_outputs(const std::vector<NamedTensor>& actual,
                                       const std::vector<Tensor>& expected, const Tolerance& tolerance) {
  ensure(actual.size() == expected.size(), "every output has an expected value");
  std::vector<OutputCheck> checks;
  checks.reserve(actual.size());
  for (size_t i = 0; i < actual.size(); ++i)
    checks.push_back(check_output(actual[i], expected[i], tolerance));
  return checks;
}

bool all_passed(const std::vector<OutputCheck>& checks) {
  return std::ranges::all_of(checks, &OutputCheck::passed);
}

}  // namespace outpace
