#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/model_file.h"
#include "engine/signature.h"

// Edits of a model's initializers, before an engine is built from it. As in onnxruntime, a Constant
// node counts as one, by the name of its output.
namespace outpace {

using Initializers = std::map<std::string, onnx::StoredTensor>;

// Those of the main graph and of its subgraphs.
Initializers initializers_of(const onnx::Source& source);
std::vector<std::string> initializer_names(const onnx::Source& source);  // ascending

// Gives every initializer of each name the new elements. Fails if there is none, or if the types or shapes
// differ. An engine's tactics and kernels still serve, as far as its plans stay the same.
void replace_initializers(ModelFile& model, const Initializers& replacements);

// Turns the overridable inputs that `inputs` names into plain ones of the same shapes. This is for work that
// gives them in every run, such as a benchmark.
void require_overrides(onnx::Source& source, const std::vector<NamedTensor>& inputs);

}  // namespace outpace
