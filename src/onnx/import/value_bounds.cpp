#include "onnx/import/value_bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace outpace::onnx {
namespace {

constexpr int kMostVisitedNodes = 64;
constexpr int64_t kLargestScannedConstant = 1 << 16;
constexpr double kLargestExactInteger = 0x1p52;
constexpr double kNoBound = std::numeric_limits<double>::infinity();

// Of the elements that are not NaN.
struct Bounds {
  double low = -kNoBound, high = kNoBound;

  Bounds joined(const Bounds& other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
  double magnitude() const { return std::max(-low, high); }
};

Bounds bounds_of_type(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  if (is_float(dtype)) return {};
  const double count = std::ldexp(1, 8 * size_of(dtype));
  return is_signed_integer(dtype) ? Bounds{-count / 2, count / 2 - 1} : Bounds{0, count - 1};
}

Bounds bounds_of_elements(const Tensor& tensor) {
  if (tensor.size() > kLargestScannedConstant) return {};
  Bounds bounds{kNoBound, -kNoBound};
  for (int64_t index = 0; index < tensor.size(); ++index)
    bounds = bounds.joined({tensor.real_at(index), tensor.real_at(index)});
  return bounds.low <= bounds.high ? bounds : Bounds{};
}

Bounds bounds_of_integer_arithmetic(Op op, const Bounds& left, const Bounds& right) {
  if (op == Op::rem) {
    const double most = std::min(left.magnitude(), std::max(right.magnitude() - 1, 0.0));
    return {left.low < 0 ? -most : 0, most};
  }
  if (std::max(left.magnitude(), right.magnitude()) > kLargestExactInteger) return {};
  if (op == Op::add) return {left.low + right.low, left.high + right.high};
  if (op == Op::sub) return {left.low - right.high, left.high - right.low};
  const auto [low, high] = std::minmax(
      {left.low * right.low, left.low * right.high, left.high * right.low, left.high * right.high});
  return {low, high};
}

class BoundsFinder {
 public:
  // An integer that might leave its type's range wraps, and may then be any.
  Bounds of(Value x) {
    const Bounds whole = bounds_of_type(x.dtype());
    if (x.dtype() == DType::boolean || ++visited_ > kMostVisitedNodes) return whole;
    const Bounds found = of_node(x);
    return found.low >= whole.low && found.high <= whole.high ? found : whole;
  }

 private:
  Bounds of_node(Value x) {
    switch (x.kind()) {
      case Kind::constant: return bounds_of_elements(x.node().as<Tensor>());
      case Kind::map: return of_map(x);
      case Kind::sort: return {0, static_cast<double>(x.input(0).extent(-1) - 1)};
      case Kind::gather:
      case Kind::reshape:
      case Kind::permute:
      case Kind::broadcast:
      case Kind::slice: return of(x.input(0));
      case Kind::pad:
      case Kind::concat: return of_inputs(x, 0);
      default: return {};
    }
  }

  Bounds of_inputs(Value x, int first) {
    Bounds bounds = of(x.input(first));
    for (int index = first + 1; index < std::ssize(x.node().inputs); ++index)
      bounds = bounds.joined(of(x.input(index)));
    return bounds;
  }

  Bounds of_map(Value x) {
    const Op op = x.node().as<Op>();
    if (op == Op::select) return of_inputs(x, 1);
    if (op == Op::cast && is_float(x.dtype())) return {};
    if (op == Op::cast || op == Op::floor || op == Op::ceil || op == Op::round) {
      const Bounds operand = of(x.input(0));
      const Bounds whole_numbers{std::floor(operand.low), std::ceil(operand.high)};
      const bool may_cast_nan = op == Op::cast && is_float(x.input(0).dtype());
      return may_cast_nan ? whole_numbers.joined({0, 0}) : whole_numbers;
    }
    const bool is_arithmetic = op == Op::add || op == Op::sub || op == Op::mul || op == Op::rem;
    if (op != Op::min && op != Op::max && (!is_arithmetic || is_float(x.dtype()))) return {};
    const Bounds right = of(x.input(1)), left = of(x.input(0));  // a limit is mostly second, and near
    if (op == Op::min) return {std::min(left.low, right.low), std::min(left.high, right.high)};
    if (op == Op::max) return {std::max(left.low, right.low), std::max(left.high, right.high)};
    return bounds_of_integer_arithmetic(op, left, right);
  }

  int visited_ = 0;
};

}  // namespace

bool is_surely_within(Value x, int64_t lowest, int64_t highest) {
  const Bounds bounds = BoundsFinder().of(x);
  return bounds.low >= static_cast<double>(lowest) && bounds.high <= static_cast<double>(highest);
}

}  // namespace outpace::onnx
