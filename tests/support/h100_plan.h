#pragma once

#include "cuda/lower/tactic.h"
#include "passes/optimize.h"

namespace outpace::testing {

// The plan of a graph as it stands, with no rewriting.
inline Plan plan_for_h100(const Graph& graph, Precision precision = Precision::fp16) {
  return make_plan(graph, cuda::plan_options_for(cuda::DeviceSpec::h100(), precision));
}

inline Plan optimized_plan_for_h100(const Graph& graph, Precision precision = Precision::fp16) {
  return plan_for_h100(optimize(graph, {.tensor_cores = precision != Precision::fp32,
                                        .byte_products = ByteProducts::of_any_kind}),
                       precision);
}

// The graph with every `period`-th node kept in float32.
inline Graph keeping_float32(Graph graph, int period) {
  graph.origins = {{"kept", "", true}};
  for (NodeId id = 0; id < graph.size(); id += period) graph.nodes[id].origins = {0};
  return graph;
}

inline double tolerance_at(Precision precision) {
  if (precision == Precision::fp32) return 1e-4;
  return precision == Precision::bf16 ? 5e-2 : 1e-2;
}

}  // namespace outpace::testing
