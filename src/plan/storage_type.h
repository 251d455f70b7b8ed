#pragma once

#include <vector>

#include "plan/plan.h"

namespace outpace {

// The type in which `precision` feeds values of `dtype` to an anchor.
DType operand_type(DType dtype, Precision precision);

// For each node, the type in which it is kept in memory. At a 16-bit precision, float32 stays where
// values may exceed float16's range (squares, sums, exponentials, huge masks and what is computed
// from them), where they are about to be rounded or used as coordinates or angles, and where the
// tensor is too small for halving it to matter.
std::vector<DType> storage_types(const Graph& graph, Precision precision);

}  // namespace outpace
