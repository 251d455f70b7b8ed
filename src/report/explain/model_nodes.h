#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "onnx/format/source.h"

namespace outpace {

// What an ONNX node mainly does. A step is named after its node whose role comes last here.
enum class Role : uint8_t { constant, view, map, transpose, short_reduction, reduction, anchor };

struct ModelNode {
  std::string name, op_type;
  std::string module;  // "stages.0/attention"; empty at the top
  Role role = Role::constant;
  int64_t work = 0;  // in additions, roughly
};

// One for each of the imported graph's origins. A module comes from the node's name, else from the name of
// its weights, else from the node before it.
std::vector<ModelNode> model_nodes(const onnx::Source& source, const Graph& imported);

// For each node of a graph, whether it depends on an input.
std::vector<bool> depends_on_inputs(const Graph& graph);

}  // namespace outpace
