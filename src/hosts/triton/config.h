#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "onnx/format/source.h"

namespace outpace::triton {

// Triton's name for the type, as in "FP32". Fails if it has none.
std::string type_name(onnx::ElementType type);

// Adds to a model's configuration what it leaves out: inputs, outputs, and batching where that is safe.
void complete_config(nlohmann::json& config, const onnx::Source& source);

// Fails if the configuration gives a tensor that the model lacks or has in another type, or omits an input.
void check_config(const nlohmann::json& config, const onnx::Source& source);

}  // namespace outpace::triton
