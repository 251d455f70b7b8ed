#pragma once

#include <vector>

#include "passes/optimize.h"

namespace outpace::passes {

// Tells which constant nodes of a graph are likely to be different for every shape: those made from a part
// of a table, as position embeddings are, or from a row and a column, as masks are.
class ShapeDependence {
 public:
  bool is_likely(const Graph& graph, NodeId id);

 private:
  std::vector<bool> likely_;
};

// Evaluates what depends on no input, in parallel. Broadcasts, permutes and slices of constants stay as they
// are, because a plan reads those in place.
Graph fold_constants(Graph graph, const OptimizeOptions& options = {});

// Lets each constant share its memory with an equal one in the other graphs of the cache.
void share_constants(Graph& graph, ConstantCache& cache);

}  // namespace outpace::passes
