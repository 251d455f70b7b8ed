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
  int64_t segment_runs = 1;
  bool has_caches = false;        // that a state could carry
  bool has_float64 = false;       // in the model as it is written
  std::vector<int> step_repeats;  // in a run; may be empty if each runs once
};

// What is worth knowing about a plan whose steps have been timed. It runs nothing.
std::vector<Finding> find_in_plan(const Explanation& explanation, const Compilation& compilation);

class FindingList;

// By how much a benchmark's times of one run disagree, or zero if that is little. It needs those of the
// steps.
double unstable_ms(const Benchmark& benchmark, const DeviceLimits& limits, int64_t segment_runs);

// Adds what concerns a call as a whole: its host syncs, copies, planning and noise.
void find_in_timing(const Explanation& explanation, const Compilation& compilation, FindingList& list);

}  // namespace outpace
