#pragma once

#include "ir/graph.h"

namespace outpace::passes {

// Evaluates everything that depends on no input, in parallel. Broadcasts, permutes and slices of
// constants stay as they are, because a plan reads those in place.
Graph fold_constants(const Graph& graph);

}  // namespace outpace::passes
