#pragma once

#include <string>
#include <vector>

#include "report/explain/model_nodes.h"

namespace outpace {

struct LayerMatch {
  std::vector<int> nodes;    // ascending; for a reformat, those that it serves
  bool is_reformat = false;  // a copy that TensorRT added
  bool is_guess = false;     // its name holds no node's, so it was placed by its operations and neighbours
};

// Finds the ONNX nodes of each layer of a TensorRT engine, given in the order in which they run.
// docs/explain.md lists the forms of name.
std::vector<LayerMatch> match_layers(const std::vector<std::string>& layers, const onnx::Source& source,
                                     const std::vector<ModelNode>& nodes);

}  // namespace outpace
