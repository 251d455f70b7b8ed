#pragma once

#include "ir/graph.h"

// A rewrite may change the last bits of a value. Some functions turn that into another result altogether:
// floor(41 * (1 / 41)) is 0, and the logarithm of a difference that should be 0 is NaN if it comes out below.
// A value that reaches such a function is called sensitive, and is computed as the model spells it.
namespace outpace::passes {

// Whether `reader` makes its input `input` sensitive, given whether it is sensitive itself.
bool makes_sensitive(const Graph& graph, const Node& reader, bool reader_is_sensitive, NodeId input);

}  // namespace outpace::passes
