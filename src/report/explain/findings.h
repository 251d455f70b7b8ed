#pragma once

#include <set>
#include <string>
#include <vector>

#include "engine/pipeline.h"
#include "report/explain/explanation.h"

namespace outpace {

// How a plan came about.
struct Compilation {
  const Graph& imported;
  const Plan& plan;
  PlanTarget target;
  std::set<std::string> disabled;
  std::vector<RewriteNote> notes;
};

// What is worth knowing about a plan whose steps have been timed. It runs nothing.
std::vector<Finding> find_in_plan(const Explanation& explanation, const Compilation& compilation);

}  // namespace outpace
