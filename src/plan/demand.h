#pragma once

#include <optional>

#include "plan/bounds.h"
#include "region/fusion.h"
#include "region/region.h"

namespace outpace {

// Which elements of a padded graph a call needs. Demand starts at the live corners of the outputs and flows
// back through the nodes. A mask needs its operand only where it keeps it, which is what ends the demand for
// padding. The result may be too large, and is never too small.
class Demand {
 public:
  Demand(const Graph& graph, const Fusion& fusion, const LiveSizes& sizes, Bounds& bounds);

  // Over the node's axes. A step covers its members' masked elements too, since it stores them.
  std::vector<Limit> limits_of_step(NodeId head) const;
  std::vector<Limit> limits_of_tensor(NodeId id) const { return limits_of(id, needed_[id]); }

 private:
  using Box = std::vector<int>;  // a leading corner: the bound on each axis

  std::vector<Limit> limits_of(NodeId id, const std::optional<Box>& box) const;
  Box whole(const Shape& shape);
  Box clipped(Box box, const Shape& shape);
  Box reshaped(const Box& box, const Shape& from, const Shape& to);
  std::optional<int> size_in(NodeId id) const;
  Box where_true(const Node& node);
  Box through_view(const Node& view, Box box);
  Box through_anchor(const Node& anchor, size_t operand, const Box& box);
  Box read_by(const Node& node, size_t operand, const Box& box);
  int reach(int outputs, int64_t stride, int64_t span);
  void include(std::optional<Box>& demand, const Box& more);

  const Graph& graph_;
  Bounds& bounds_;
  NodeId sizes_;
  std::vector<Box> true_within_;  // for each boolean node
  std::vector<std::optional<Box>> needed_, covered_;
};

}  // namespace outpace
