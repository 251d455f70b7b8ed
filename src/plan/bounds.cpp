#include "plan/bounds.h"

#include <algorithm>

namespace outpace {

Bounds::Bounds(int port, int sizes)
    : port_(port), formulas_(sizes, {Function::size}), ranges_(sizes, {0, INT32_MAX}) {}

int64_t Bounds::Formula::of(int64_t first, int64_t second) const {
  switch (function) {
    case Function::sum: return first + second;
    case Function::times: return first * number;
    case Function::divided_up: return ceil_div(std::max<int64_t>(first, 0), number);
    case Function::least: return std::min(first, second);
    case Function::greatest: return std::max(first, second);
    default: return number;
  }
}

void Bounds::evaluate(const int32_t* sizes, Shape& values) const {
  values.resize(formulas_.size());
  for (size_t place = 0; place < formulas_.size(); ++place) {
    const Formula& formula = formulas_[place];
    values[place] = formula.function == Function::size
                        ? std::max(sizes[place], 0)
                        : formula.of(values[formula.left], values[formula.right]);
  }
}

// Each function rises or falls with its operands, so its extremes are at theirs.
int Bounds::add(const Formula& formula) {
  const auto [left, right] = std::pair(ranges_[formula.left], ranges_[formula.right]);
  const auto [lowest, highest] =
      std::minmax({formula.of(left.first, right.first), formula.of(left.second, right.second)});
  if (lowest == highest && formula.function != Function::constant) return constant(lowest);
  const auto [entry, is_new] = places_.try_emplace(formula, formulas_.size());
  if (is_new) {
    formulas_.push_back(formula);
    ranges_.emplace_back(lowest, highest);
  }
  return entry->second;
}

int Bounds::constant(int64_t number) { return add({.function = Function::constant, .number = number}); }

int Bounds::sum(int left, int right) {
  return ranges_[right].first == 0 && ranges_[right].second == 0 ? left : add({Function::sum, left, right});
}

int Bounds::times(int bound, int64_t factor) {
  return factor == 1 ? bound : add({Function::times, bound, 0, factor});
}

int Bounds::divided_up(int bound, int64_t divisor) {
  return divisor == 1 ? bound : add({Function::divided_up, bound, 0, divisor});
}

int Bounds::least(int left, int right) {
  if (left == right || ranges_[left].second <= ranges_[right].first) return left;
  return ranges_[right].second <= ranges_[left].first ? right : add({Function::least, left, right});
}

int Bounds::greatest(int left, int right) {
  if (left == right || ranges_[left].first >= ranges_[right].second) return left;
  return ranges_[right].first >= ranges_[left].second ? right : add({Function::greatest, left, right});
}

}  // namespace outpace
