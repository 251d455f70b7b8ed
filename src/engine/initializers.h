#pragma once

#include <string>
#include <vector>

#include "engine/signature.h"

// Edits of a model's initializers, before an engine is built from it. As in onnxruntime, a Constant
// node counts as one, by the name of its output.
namespace outpace {

// Those of the main graph and of its subgraphs, each once and in ascending order.
std::vector<std::string> initializer_names(const onnx::Source& source);

// Gives every initializer of that name the tensor's elements. Fails if there is none, or if the types or
// shapes differ.
void replace_initializer(onnx::Source& source, const NamedTensor& replacement);

// Turns the overridable inputs that `inputs` names into plain ones of the same shapes. This is for work that
// gives them in every run, such as a benchmark.
void require_overrides(onnx::Source& source, const std::vector<NamedTensor>& inputs);

}  // namespace outpace
