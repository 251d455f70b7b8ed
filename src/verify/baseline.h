#pragma once

#include <string>
#include <vector>

#include "engine/engine.h"

namespace outpace {

struct Baseline {
  std::string computed_by;
  std::vector<Tensor> outputs;
};

// Up to this much work, the reference evaluator takes a few seconds at most.
constexpr double kEvaluatorWorkLimit = 3e8;

// What an imported graph computes in float32 with no optimization. Beyond `work_limit` it runs as an unfused
// plan, if possible on the CPU, which shares no kernel with a GPU engine.
Baseline compute_baseline(const Graph& imported, const std::vector<Tensor>& inputs, const Engine& engine,
                          double work_limit = kEvaluatorWorkLimit);

// The same for a model. Sizes and branches that depend on data follow the baseline's own numbers.
Baseline compute_baseline(const onnx::Source& source, const std::vector<Tensor>& inputs,
                          const Engine& engine);

}  // namespace outpace
