#include "onnx/import/pending_checks.h"

#include <map>
#include <utility>

#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {
namespace {

// Up to here a check takes little more than its launch, which rows of one length therefore share.
constexpr int64_t kLongestSharedRow = 1 << 14;
// A shorter reduction is unrolled, and each length would be a kernel of its own.
constexpr int64_t kShortestReducedRow = 17;

Value unsigned_word(Builder& builder, uint64_t number) {
  Tensor flag(DType::u64, {});
  *flag.data<uint64_t>() = number;
  return builder.constant(flag);
}

Value largest_of_each(const std::vector<Value>& rows) {
  Value stacked = concat(rows, 0);
  const int64_t length = stacked.extent(1);
  if (length == 1) return stacked;
  if (length < kShortestReducedRow) stacked = pad_axis(stacked, 1, 0, kShortestReducedRow - length);
  return reduce(Op::max, stacked, {1});
}

}  // namespace

// Unsigned numbers wrap, so one comparison finds those beyond either end.
void PendingChecks::add(Value x, RangeCheck check, std::optional<Value> applies) {
  const auto lowest = static_cast<uint64_t>(check.lowest), highest = static_cast<uint64_t>(check.highest);
  const Value row = reshape(x, {1, element_count(x.shape())});
  const Value distance = cast(row, DType::u64) - unsigned_word(*x.builder, lowest);
  const Value offends = less(unsigned_word(*x.builder, highest - lowest), distance);
  const Value offences = zero_unless(applies ? *applies & offends : offends, distance);
  if (!seen_.insert(offences.id).second) return;
  checks_.push_back(std::move(check));
  offences_.push_back(offences);
}

PendingChecks::Taken PendingChecks::take() {
  std::vector<std::vector<Value>> groups;
  std::map<int64_t, size_t> open_groups;  // by the length of their rows
  for (size_t index = 0; index < checks_.size(); ++index) {
    const int64_t length = offences_[index].extent(1);
    const size_t group = open_groups.try_emplace(length, groups.size()).first->second;
    if (group == groups.size()) groups.emplace_back();
    checks_[index].flag = static_cast<int>(group * kChecksInOutput + groups[group].size());
    groups[group].push_back(offences_[index]);
    if (length > kLongestSharedRow || groups[group].size() == kChecksInOutput) open_groups.erase(length);
  }
  Taken taken{std::move(checks_)};
  for (const std::vector<Value>& rows : groups) taken.outputs.push_back(largest_of_each(rows));
  *this = {};
  return taken;
}

}  // namespace outpace::onnx
