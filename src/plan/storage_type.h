#pragma once

#include <vector>

#include "plan/plan.h"

namespace outpace {

// The type in which `precision` feeds values of `dtype` to an anchor.
DType operand_type(DType dtype, Precision precision);

// Whether a node or step with these origins comes from an ONNX node that is kept in float32.
bool keeps_float32(const std::vector<Origin>& all, const std::vector<int>& origins);

struct StorageType {
  DType least;      // in which steps other than anchors may read the node
  DType preferred;  // wider, if the tensor is too small for halving it to matter
};

// For each node, the type in which it is kept in memory. At a 16-bit precision, float32 stays where
// values may exceed float16's range (squares, sums, exponentials, huge masks, epsilons and what is computed
// from them), where they are about to be compared for equality, rounded, or used as coordinates or angles,
// and around nodes that keep float32.
std::vector<StorageType> storage_types(const Graph& graph, Precision precision, ConstantCache* constants);

}  // namespace outpace
