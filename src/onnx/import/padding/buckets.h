#pragma once

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/shape.h"

namespace outpace::onnx {

// The sizes that share one plan. The plan is made for the highest, its capacity.
struct Bucket {
  int64_t lowest = 0, highest = 0;
  // That of a cache, whose inputs keep this capacity and do not have their padding cleared.
  bool is_firm = false;
};

// How sizes are sorted into buckets. All numbers are powers of two.
struct Ladder {
  int64_t narrowest = 1, per_octave = 1;
  int64_t finer_above = INT64_MAX;  // where an octave gets four times as many

  // Zero and one are alone in theirs, because they change what operators mean.
  Bucket bucket_of(int64_t size) const {
    constexpr int64_t kLargestPadded = int64_t{1} << 30;
    if (size <= 1 || size > kLargestPadded) return {size, size};
    const int64_t step = std::max(narrowest, static_cast<int64_t>(std::bit_floor<uint64_t>(size - 1)) /
                                                 (size > finer_above ? 4 * per_octave : per_octave));
    const int64_t capacity = round_up(size, step);
    return {std::max<int64_t>(capacity - step + 1, 2), capacity};
  }
};

// What an import for many sizes at once is told. Sizes that vary are its symbols.
struct Padding {
  // For each input and axis, its extent, or ~i if it is symbol i.
  std::vector<Shape> extents;
  std::vector<Bucket> symbols;
  Ladder ladder;  // for sizes that depend on data
  // So many elements may be computed at a count's capacity. Beyond that it pays to read the count back.
  int64_t most_blind_work = 0;
  // The live sizes include the outputs' extents, for a back end that skips padding.
  bool tells_outputs = false;
  // A random number follows from its place in the padded tensor, so it differs from that of an exact plan.
  bool may_draw = true;
  bool poisons = false;  // fills the inputs' padding with NaN and absurd integers, for tests

  auto fingerprint_fields() const {
    return std::tie(extents, symbols, ladder, most_blind_work, tells_outputs, may_draw, poisons);
  }
};

// A padded input or output may vary along this many axes.
constexpr int kMostPaddedAxes = 4;

// Thrown where a model cannot be planned for a bucket. An exact plan runs instead.
struct NotPaddable {
  std::string reason;
};

}  // namespace outpace::onnx
