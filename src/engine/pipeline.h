#pragma once

#include <set>
#include <string>
#include <vector>

#include "engine/float32_nodes.h"
#include "passes/optimize.h"
#include "plan/backend.h"

// The stages between an imported Graph and a back end, which need no device.
namespace outpace {

// What planning needs to know about a device.
struct PlanTarget {
  PlanOptions options;
  bool has_tensor_cores = false;
  Float32Nodes float32;
  ConstantCache* constants = nullptr;                             // shared by the builds of one engine
  bool defers_shape_constants = false, spills_constants = false;  // as in OptimizeOptions
  Dither dither = Dither::none;
};

PlanTarget target_of(const Backend& backend, Precision precision, Float32Nodes float32 = {});

// Everything that can be switched off by name: rewrites, then choices of the planner and the back ends.
std::vector<std::string> optimization_names();

// Fails with the list of names if one is unknown.
void check_optimization_names(const std::set<std::string>& names);

// Each stage takes the names that are its own from `disabled`.

Graph optimize_for(Graph imported, const PlanTarget& target, const std::set<std::string>& disabled,
                   std::vector<RewriteNote>* notes = nullptr);
Plan plan_for(const Graph& optimized, const PlanTarget& target, const std::set<std::string>& disabled);
std::set<std::string> disabled_in(Switch::Stage stage, const std::set<std::string>& disabled);

}  // namespace outpace
