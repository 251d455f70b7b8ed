#pragma once

#include <outpace/operator.h>

#include <memory>
#include <string>

#include "onnx/import/custom_operators.h"

namespace outpace::plugin {

// Its domain and name point to nothing once it is registered.
using Definition = std::shared_ptr<const outpace_operator>;

// Runs the operator's `infer` for a node. The call that results keeps the definition alive.
onnx::BoundOperator bind_to_node(const Definition& definition, const std::string& name,
                                 const onnx::CustomNode& node);

}  // namespace outpace::plugin
