#pragma once

#include <vector>

#include "plan/layout.h"

namespace outpace {

// The step that computes `members`, the first of which is their head, and stores them to their placements.
// The limits are over the head's axes.
Step write_step(const Graph& graph, const Fusion& fusion, const Layout& layout,
                const std::vector<NodeId>& members, std::vector<Limit> limits);

}  // namespace outpace
