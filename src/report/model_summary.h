#pragma once

#include <string>
#include <vector>

#include "engine/model_file.h"
#include "engine/outline.h"

namespace outpace {

// A model's interface, opsets, operators and weights, and what its engine file was built for.
std::string describe_model(const ModelFile& model);

// The nodes that Outpace refuses. With shapes, or for a model whose own are fixed, that includes modes that
// are not implemented; otherwise only unknown operators.
std::string describe_support(const onnx::Source& source, const InputShapes& shapes);

// "5 steps: 1 copy, 1 map, 3 conv"
std::string count_steps(const Plan& plan);

// A section that lists them, or nothing if there are none.
std::string describe_syncs(const std::vector<HostSync>& syncs);

}  // namespace outpace
