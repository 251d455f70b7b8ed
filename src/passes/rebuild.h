#pragma once

#include <vector>

#include "ir/builder.h"

namespace outpace::passes {

// The distinct inputs of a node.
std::vector<NodeId> distinct_inputs(const Node& node);

// For each node, how many outputs and needed nodes read it. Zero means that nothing needs it.
std::vector<int> use_counts(const Graph& graph);

Graph without_unused_nodes(const Graph& graph);

// Copies a graph into a new builder, where any node may be given another value in its place.
class Rebuild {
 public:
  explicit Rebuild(const Graph& source);
  Rebuild(const Rebuild&) = delete;
  Rebuild& operator=(const Rebuild&) = delete;

  Builder& builder() { return builder_; }

  // What stands for a node of the source: a copy, made on first request, unless it was replaced.
  Value at(NodeId id);
  void replace(NodeId id, Value value) { values_[id] = value.id; }

  void add_outputs();
  Graph finish();  // copies what else the outputs need, in order, and adds them

 private:
  const Graph& source_;
  Builder builder_;
  std::vector<NodeId> values_;
};

}  // namespace outpace::passes
