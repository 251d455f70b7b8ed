#pragma once

#include <vector>

#include "ir/graph.h"

namespace outpace {

// A norm's tensor in axes that each step evenly through memory. The normalized ones are `inner` if only other
// normalized axes lie inside them, and otherwise `outer`.
struct NormAxes {
  Shape shape;
  Axes outer, inner;        // ascending
  bool is_in_order = true;  // whether a row lies in memory as the norm spells it
};

// `orders` are the graph's natural ones.
NormAxes norm_axes(const Graph& graph, const Node& norm, const std::vector<Axes>& orders);

}  // namespace outpace
