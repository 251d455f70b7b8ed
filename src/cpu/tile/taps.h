#pragma once

#include <optional>
#include <vector>

#include "cpu/tile/tile.h"
#include "cpu/tile/tiling.h"
#include "plan/plan.h"

// A pool or an interpolation is a chain of sums or maxima of loads. One operation takes all of those taps
// straight from memory, where single instructions would copy each into a register first.
namespace outpace::cpu {

struct Tap {
  int load;                      // whose offset and guard change along the columns by fixed steps
  float outside = 0;             // its value where the guard does not hold
  std::optional<int> weight;     // an instruction that is the same along the columns
  std::optional<int> condition;  // likewise. Where it is false, the weighted tap is zero
};

// For each instruction, the taps that it combines, in order, or none if it does not end such a chain.
// They are all stored as one type, and at one stride along the columns, which is 1 or 2.
std::vector<std::vector<Tap>> find_taps(const Tiling& tiling, const std::vector<Buffer>& buffers);

// For each tap the operands are its offsets, then its spans, its weight and its condition if it has them. All
// are by row.
Action combine_taps(Op op, const Tiling& tiling, const std::vector<Tap>& taps,
                    const std::vector<Buffer>& buffers);

}  // namespace outpace::cpu
