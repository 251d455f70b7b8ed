#pragma once

#include <vector>

#include "plan/plan.h"

namespace outpace {

struct ArenaSize {
  int64_t bytes = 0;
  int64_t peak_live_bytes = 0;  // the least that any assignment needs for this order of steps
};

// Gives every arena buffer that a step reads or writes an offset, aligned to 256 bytes. A back end
// adds a step's scratch memory beforehand, as a buffer in that step's `writes`. With `overlap`,
// neighbouring steps that are independent keep apart in memory where that costs little.
ArenaSize assign_arena(Plan& plan, bool overlap);

// For each step, the earlier steps that must finish first, because of data or of reused memory.
// Of the thousand steps before it, none is listed that the others imply. Call it after assign_arena.
std::vector<std::vector<int>> step_dependencies(const Plan& plan);

}  // namespace outpace
