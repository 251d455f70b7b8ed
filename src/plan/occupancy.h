#pragma once

#include <cstdint>
#include <vector>

namespace outpace {

// Which bytes of an arena are taken during which steps. Each operation looks at a logarithmic number of
// spans of steps, so its cost does not grow with the length of the plan.
class Occupancy {
 public:
  explicit Occupancy(int steps);

  // Takes the lowest `bytes` that are free from step `first` to step `last`, and returns their offset.
  int64_t take(int first, int last, int64_t bytes);

 private:
  struct Range {
    int64_t begin, end;
  };
  using Ranges = std::vector<Range>;  // ascending, with gaps between them

  // A node of a binary tree over the steps.
  struct Span {
    Ranges throughout, at_some_time;
  };

  static void add(Ranges& ranges, Range range);
  void find_spans(int first, int last);
  int64_t lowest_gap(int64_t bytes) const;

  int leaves_;
  std::vector<Span> spans_;
  std::vector<int> covered_, enclosing_;  // the spans that make up the current lifetime, and those above them
  std::vector<const Ranges*> obstacles_;
};

}  // namespace outpace
