#pragma once

#include <vector>

#include "ir/builder.h"
#include "reference/constant_folding.h"

namespace outpace {

// One scalar function, by definition. `operand_type` is that of the last operand.
// The result is rounded or wrapped to `result_type`.
Scalar evaluate_scalar(Op op, DType operand_type, DType result_type, const Scalar* operands);

// The nodes to evaluate `node` from. A map reads through a broadcast, which is then never stored.
std::vector<NodeId> operands_of(const Graph& graph, const Node& node);

// The inputs of a map may have extent one along axes where the node does not.
Tensor evaluate_node(const Node& node, const std::vector<Tensor>& inputs);

// The oracle: evaluates every node plainly, in order.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace outpace
