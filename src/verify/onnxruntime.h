#pragma once

#include <string>
#include <vector>

#include "engine/engine.h"

// onnxruntime, in a process of the Python that OUTPACE_PYTHON names, or else of `python3`. Inputs are in
// graph order and in the model's types.
namespace outpace {

// On the CPU and without its optimizations.
std::vector<Tensor> outputs_of_onnxruntime(const onnx::Source& source, const std::vector<Tensor>& inputs);

// With them, on the engine's device if it can and with the engine's threads. Gives the JSON that
// parse_framework_times reads.
std::string times_of_onnxruntime(const Engine& engine, const std::vector<Tensor>& inputs, double seconds);

}  // namespace outpace
