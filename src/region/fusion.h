#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"
#include "region/node_classes.h"
#include "region/views.h"

namespace outpace {

struct FusionOptions {
  bool epilogues = true;
  bool assemble_concats = true;
  bool short_reductions = true, transposes = true;  // false makes each a step, from memory to memory
  bool partners = false;                            // see region/partners.h
};

// Which nodes are computed together.
//
// A group is one step. Its head is an anchor, a long reduction, or a node too costly to recompute.
// Its other members are the maps and invertible views that follow the head element for element, and
// its siblings: other reductions of the same tensor, or other small steps of its shape.
// A node in no group is computed by whichever step needs it, as part of that step's index arithmetic.
struct Fusion {
  static constexpr NodeId kNone = -1;

  std::vector<NodeId> order;                   // see order_by_depth
  std::vector<int> position;                   // in `order`; a group runs at its head's position
  std::vector<std::vector<NodeId>> consumers;  // without those that only an epilogue of partners computes
  std::vector<NodeId> head;                    // of each node's group, or kNone
  std::vector<Point> point;                    // of each member, in loops over the axes of its head's domain
  std::vector<bool> assembled;                 // a concat or append whose parts are written straight into it
  std::map<NodeId, int64_t> pair_distances;    // of the anchors whose columns are paired
};

Fusion fuse(const Graph& graph, const FusionOptions& options);

}  // namespace outpace
