#pragma once

#include <functional>
#include <optional>

#include "region/fusion.h"

namespace outpace {

// A gate multiplies two columns of one product, and a rotation mixes two. An anchor's columns can therefore
// come in pairs that lie `distance` apart, so that blocks of that many first and second halves alternate. Its
// epilogue may then read the result in each column's partner too.

// Whether the member's own value is its element at `point`.
bool is_member_at(const Fusion& fusion, NodeId member, const Point& point);

struct PartnerUse {
  int64_t distance = 0;        // or zero if no partner is read
  std::vector<NodeId> passed;  // the nodes in no group on the way to the anchor
};

// How the element of `map` at `point` follows from the results of the anchor `head`, if it needs none but
// those of its own column and of its partner. `follows_head` says whether a node depends on the anchor. A
// `distance` other than zero is the only one allowed.
std::optional<PartnerUse> partner_use(const Graph& graph, const Fusion& fusion, NodeId head, int64_t distance,
                                      const Node& map, const Point& point,
                                      const std::function<bool(NodeId)>& follows_head);

}  // namespace outpace
