#pragma once

#include "region/region.h"

// Splits, orders and merges a Region's loops. Not for one that has a result instruction, whose loops belong
// to its step.
namespace outpace {

// Splits loops where their counters are divided, as those over a reshaped tensor are.
Region with_fewest_divisions(Region region);

// Drops loops of extent one, puts the loops that step through memory fastest innermost (among the
// parallel and the reduced ones), and merges neighbours where that adds no division. It splits loops first if
// only that gives one that steps from each element to the next.
Region with_simplified_loops(const Region& region);

}  // namespace outpace
