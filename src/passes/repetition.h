#pragma once

#include "ir/graph.h"

// Constants that are the same all along an axis, and could be a broadcast of a smaller one.
namespace outpace::passes {

bool repeats_along(const Tensor& tensor, int axis);
bool repeats(const Tensor& tensor);

// From this one on, operands are read element by element: a map's, a gather's indices and attention's bias.
int first_elementwise_operand(const Node& node);

bool has_repetitive_operand(const Graph& graph);  // among those

}  // namespace outpace::passes
