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
// reshape, broadcast, slice or sort.
ResultType result_type(const Graph& graph, const Node& node);

// The type in which a scan, a sort or a scatter with an op takes elements of `dtype`: float32, float64,
// int32, int64 or uint64. The builder casts to it, which spares the back ends a kernel for every type.
DType routine_type(DType dtype);

}  // namespace outpace
