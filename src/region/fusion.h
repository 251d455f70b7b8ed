#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"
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

  std::vector<NodeId> order;  // topological, and by depth so that parallel branches are neighbours
  std::vector<int> position;  // in `order`; a group runs at its head's position
  std::vector<std::vector<NodeId>> consumers;  // without those that only an epilogue of partners computes
  std::vector<NodeId> head;                    // of each node's group, or kNone
  std::vector<Point> point;                    // of each member, in loops over the axes of its head's domain
  std::vector<bool> assembled;                 // a concat or append whose parts are written straight into it
  std::map<NodeId, int64_t> pair_distances;    // of the anchors whose columns are paired
};

Fusion fuse(const Graph& graph, const FusionOptions& options);

bool is_empty(const Node& node);

// A convolution, product or attention that has something to compute.
bool is_anchor(const Graph& graph, const Node& node);

// A scan, sort, scatter, suppression, Fourier transform, recurrence or custom call that has something to
// compute. It is in no group: like an assembled concat, it is in memory by its position.
bool is_routine(const Node& node);

// The axes over which a softmax, norm or reduction loops. None for any other node, or for a
// reduction so short that it is unrolled.
Axes looped_axes(const Graph& graph, const Node& node);

// An unrolled reduction that is not a pooling.
bool is_short_reduction(const Graph& graph, const Node& node);

// What lies beneath a chain of strided views, or else a view, if the chain is longer than any step's.
const Node& beneath_views(const Graph& graph, const Node& node);

// A gather that reads all channels of an image at computed places, and about as much as the image holds. It
// takes the image as a convolution does, channels-last, so that each place is worked out once for a run of
// channels.
bool samples_image(const Graph& graph, const Node& node);

// A permute of anything but a constant.
bool is_transpose(const Graph& graph, const Node& node);

// The extents of the loops of the group that `node` heads.
const Shape& domain_of(const Graph& graph, const Node& node);

}  // namespace outpace
