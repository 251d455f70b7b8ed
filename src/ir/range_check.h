#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace outpace {

// A demand that the integers of some tensor lie in a range, such as a Gather makes of its indices.
//
// A graph computes a uint64 flag for each of its checks: zero if it holds, and otherwise an offending number
// less `lowest`. The flags are extra outputs after the model's, with at most kChecksInOutput in each.
struct RangeCheck {
  int64_t lowest = 0, highest = 0;
  std::string problem;  // our own text, with {} for the offending number, or empty for a check that measures
  ErrorKind kind = ErrorKind::bad_input;
  std::string node;  // as messages name it
  int flag = 0;      // kChecksInOutput times the number of its extra output, plus its place in that

  // Against a live extent, the check before this one measures that. The problem may then name its range of
  // indices, as {1} and {2}.
  std::string problem_with(int64_t number, int64_t extent = 0) const {
    return fmt::format(fmt::runtime(problem), number, -extent, extent - 1);
  }
};

using RangeChecks = std::vector<RangeCheck>;  // in the order in which the model makes them

constexpr int kChecksInOutput = 32;

}  // namespace outpace
