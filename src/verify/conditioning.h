#pragma once

#include <optional>

#include "verify/oracle.h"

// Tells a step that is wrong from one that only passes on, or magnifies, the rounding before it.
namespace outpace {

struct Magnification {
  double error_in_inputs = 0, error_in_results = 0;
  // The model from that node on, and its inputs: the given ones, then the oracle's tensors at the cut.
  onnx::Source rest;
  Sample inputs_of_rest;
};

// `options` for a variant of the model that has more inputs.
EngineOptions with_shapes_of(const onnx::Source& source, const Sample& inputs, EngineOptions options);

// The model passes up to the computing node at `position`, and fails with it. This gives nothing unless the
// node is right on the oracle's inputs, and the oracle itself is about as far off on the engine's.
std::optional<Magnification> find_magnification(Oracle oracle, const Engine& engine,
                                                const EngineOptions& options, const Sample& inputs,
                                                size_t position, const Tolerance& tolerance);

// How far each output may be off by float32's rounding alone. That follows from how far the oracle's own
// `outputs` move when the last bits of the weights and inputs change.
OutputNoise reach_of_rounding(Oracle oracle, const Engine& engine, const Sample& inputs,
                              const std::vector<Tensor>& outputs);

}  // namespace outpace
