#pragma once

#include "ir/graph.h"

namespace outpace {

struct ResultType {
  DType dtype;
  Shape shape;
};

// The typing rules, shared by the builder and the verifier: checks `node` against its inputs in `graph`
// and returns its result's type, or fails with ErrorKind::invalid_model. It takes from the node itself
// only what nothing else decides: an input's or cast's dtype, and the shape of an input, gather,
// reshape, broadcast or slice.
ResultType result_type(const Graph& graph, const Node& node);

}  // namespace outpace
