#pragma once

#include <vector>

#include "region/fusion.h"

namespace outpace {

// A place in memory that holds a node.
struct Placement {
  View view;
  int ready = -1;        // the position in Fusion::order after which it can be read
  bool written = false;  // by the node's group or, if it has none, by a step at the node's position
  bool narrow = false;   // rounded further than any reader but an anchor may see it
};

// Where the second part of an append that is assembled is written. Nothing reads it from there.
struct Appendage {
  View view;  // if it started at position zero
  NodeId append;
};

// The one layout decision. A node may have several placements: a group then stores it to each,
// which spares a copy.
struct Layout {
  std::vector<Buffer> buffers;
  std::vector<std::vector<Placement>> placements;  // for each node
  std::vector<std::vector<Appendage>> appendages;  // likewise
  std::vector<int> grown_outputs;                  // as in Plan
  std::vector<std::vector<View>>
      operands;  // for each anchor and routine, and each gather that samples an image
  std::vector<std::vector<View>> results;  // for each routine; of a custom call, for its first node
};

Layout lay_out(const Graph& graph, const Fusion& fusion, const PlanOptions& options,
               ConstantCache* constants);

}  // namespace outpace
