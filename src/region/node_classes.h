#pragma once

#include "ir/graph.h"

// The classes of node that fusion and planning tell apart.
namespace outpace {

// Views cost nothing to run, but a long chain of them makes for deep recursion and huge index expressions.
constexpr int kDeepestChain = 128;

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

// An anchor, or a node with loops of its own. Each starts a step.
bool must_head(const Graph& graph, const Node& node);

}  // namespace outpace
