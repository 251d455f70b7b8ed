#pragma once

#include <algorithm>
#include <set>
#include <vector>

#include "ir/builder.h"

namespace outpace::passes {

// Calls `visit`, which adds no node, once with each node that `node` reads.
template <typename Visit>
void for_each_distinct_input(const Node& node, const Visit& visit) {
  constexpr size_t kMostSearched = 8;
  const std::vector<NodeId>& inputs = node.inputs;
  if (inputs.size() > kMostSearched) {
    for (const NodeId input : std::set(inputs.begin(), inputs.end())) visit(input);
    return;
  }
  for (auto input = inputs.begin(); input != inputs.end(); ++input) {
    if (std::find(inputs.begin(), input, *input) == input) visit(*input);
  }
}

// Adds the inputs and then the other nodes to an empty builder. Returns the new number of each node.
std::vector<NodeId> move_into(Builder& builder, Graph graph);

}  // namespace outpace::passes
