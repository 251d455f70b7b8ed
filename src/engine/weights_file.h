#pragma once

#include <string>

#include "engine/initializers.h"

namespace outpace {

// New weights for `model` from a safetensors file, or all the initializers of an ONNX file or an engine file.
// A safetensors file's floats take the type of the initializer that they name.
Initializers read_weights(const std::string& path, const onnx::Source& model);

}  // namespace outpace
