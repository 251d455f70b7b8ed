#pragma once

#include <vector>

#include "ir/graph.h"

namespace outpace {

// A topological order by the number of steps that each node waits for, so that parallel branches are
// neighbours.
std::vector<NodeId> order_by_depth(const Graph& graph, const std::vector<std::vector<NodeId>>& consumers);

}  // namespace outpace
