#pragma once

#include <vector>

#include "ir/graph.h"

namespace outpace {

// The multiply-adds of a convolution, product or attention, and the elements that any other node computes.
double work_of_node(const Graph& graph, const Node& node);
double work_of(const Graph& graph);

// Fails if evaluating these nodes, which depend on no input, would take memory or time out of all proportion
// to the stored constants that they read.
void require_foldable(const Graph& graph, const std::vector<NodeId>& computed);
void require_foldable(const Graph& graph);  // for all its nodes

}  // namespace outpace
