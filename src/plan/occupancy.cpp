#include "plan/occupancy.h"

#include <algorithm>
#include <bit>

namespace outpace {
namespace {

// In memory more fragmented than this, a buffer goes on top of the others.
constexpr int kMostRangesPassed = 512;

}  // namespace

Occupancy::Occupancy(int steps)
    : leaves_(static_cast<int>(std::bit_ceil(static_cast<unsigned>(steps)))), spans_(size_t{2} * leaves_) {}

void Occupancy::add(Ranges& ranges, Range range) {
  const auto first = std::ranges::lower_bound(ranges, range.begin, {}, &Range::end);
  const auto last = std::ranges::upper_bound(ranges, range.end, {}, &Range::begin);
  if (first == last) {
    ranges.insert(first, range);
    return;
  }
  *first = {std::min(range.begin, first->begin), std::max(range.end, (last - 1)->end)};
  ranges.erase(first + 1, last);
}

void Occupancy::find_spans(int first, int last) {
  covered_.clear();
  enclosing_.clear();
  for (int begin = leaves_ + first, end = leaves_ + last + 1; begin < end; begin /= 2, end /= 2) {
    if (begin % 2 == 1) covered_.push_back(begin++);
    if (end % 2 == 1) covered_.push_back(--end);
  }
  for (int left = (leaves_ + first) / 2, right = (leaves_ + last) / 2; left > 0; left /= 2, right /= 2) {
    enclosing_.push_back(left);
    if (right != left) enclosing_.push_back(right);
  }
}

int64_t Occupancy::lowest_gap(int64_t bytes) const {
  int64_t offset = 0;
  for (int passed = 0; passed < kMostRangesPassed;) {
    const int before = passed;
    for (const Ranges* ranges : obstacles_) {
      const auto next = std::ranges::upper_bound(*ranges, offset, {}, &Range::end);
      if (next == ranges->end() || next->begin >= offset + bytes) continue;
      offset = next->end;
      ++passed;
    }
    if (passed == before) return offset;
  }
  for (const Ranges* ranges : obstacles_) offset = std::max(offset, ranges->back().end);
  return offset;
}

int64_t Occupancy::take(int first, int last, int64_t bytes) {
  if (bytes == 0) return 0;
  find_spans(first, last);
  obstacles_.clear();
  for (const int span : covered_) obstacles_.push_back(&spans_[span].at_some_time);
  for (const int span : enclosing_) obstacles_.push_back(&spans_[span].throughout);
  std::erase_if(obstacles_, [](const Ranges* ranges) { return ranges->empty(); });

  const int64_t offset = lowest_gap(bytes);
  const Range range{offset, offset + bytes};
  for (const int span : covered_) {
    if (span < leaves_) add(spans_[span].throughout, range);
    add(spans_[span].at_some_time, range);
  }
  for (const int span : enclosing_) add(spans_[span].at_some_time, range);
  return offset;
}

}  // namespace outpace
