#pragma once

#include <set>
#include <string>

#include "onnx/format/source.h"

namespace outpace {

// Runs simplify's rewrites, and names the nodes of the main graph that they do away with. A node that is only
// moved or respelled with the same operator is not among them.
std::set<std::string> nodes_removed_by_simplify(const onnx::Source& source);

}  // namespace outpace
