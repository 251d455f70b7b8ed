#pragma once

#include <string>
#include <vector>

#include "build/accuracy.h"
#include "verify/baseline.h"

namespace outpace {

// What is taken to be right.
enum class Oracle : uint8_t { unoptimized, onnxruntime };

std::string name_of(Oracle oracle);

// The outputs of the engine's model, or of a variant of it. onnxruntime is given our random numbers.
Baseline ask(Oracle oracle, const onnx::Source& source, const Sample& inputs, const Engine& engine);

struct TensorCheck {
  std::string node, op_type;  // that computes it
  OutputCheck check;
};

// Every tensor that the main graph computes from the inputs, in an order in which they can run. Seeing them
// takes builds with less fusion than the engine has.
std::vector<TensorCheck> check_every_tensor(Oracle oracle, const Engine& engine, const Sample& inputs,
                                            const Tolerance& tolerance);

}  // namespace outpace
