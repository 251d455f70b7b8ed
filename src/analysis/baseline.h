#pragma once

#include <string>
#include <vector>

#include "engine/engine.h"

namespace outpace::analysis {

struct Baseline {
  std::string computed_by;
  std::vector<Tensor> outputs;
};

// The multiply-adds of a convolution, product or attention, and the elements that any other node computes.
double work_of_node(const Graph& graph, const Node& node);
double work_of(const Graph& graph);

// Up to this much work, the reference evaluator takes a few seconds at most.
constexpr double kEvaluatorWorkLimit = 3e8;

// Where a large graph's baseline runs. The CPU shares no kernel with a GPU engine, but is slower.
enum class BaselineOn : uint8_t { cpu_if_built, engine_device };

// What an imported graph computes in float32 with no optimization. Beyond `work_limit` it runs as an unfused
// plan.
Baseline compute_baseline(const Graph& imported, const std::vector<Tensor>& inputs, const Engine& engine,
                          double work_limit = kEvaluatorWorkLimit,
                          BaselineOn place = BaselineOn::cpu_if_built);

}  // namespace outpace::analysis
