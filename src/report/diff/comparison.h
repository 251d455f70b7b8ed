#pragma once

#include <optional>
#include <string>
#include <vector>

#include "build/accuracy.h"
#include "engine/engine.h"
#include "measure/paired_times.h"
#include "report/explain/timed_step.h"

namespace outpace {

struct ChangedWeight {
  std::string name;
  std::vector<std::string> readers;  // B's nodes
  double relative_l2 = 0;            // infinite if its shape changed
};

// The steps of one module and operator that have no counterpart in the other model.
struct StepChange {
  std::string module, op;
  std::string node;  // of the slowest among them
  int a_steps = 0, b_steps = 0;
  double a_ms = 0, b_ms = 0;
};

// The largest difference in time comes first.
std::vector<StepChange> changed_steps(std::vector<TimedStep> a, std::vector<TimedStep> b);

struct ComparedModel {
  std::string name, device, precision;
  std::vector<TimedStep> steps;
};

struct Comparison {
  ComparedModel a, b;
  std::string interface_problem;     // why their outputs cannot be compared; empty if they can
  std::vector<OutputCheck> outputs;  // B's against A's
  std::vector<ChangedWeight> weights;
  PairedTimes times;
  bool same_steps = false;  // the same work by the same kernels, so that any difference in time is noise
  std::vector<StepChange> changes;

  bool is_equivalent() const { return interface_problem.empty() && all_passed(outputs); }
  bool is_noise() const { return same_steps || times.is_noise(); }
  std::string verdict() const;
};

struct CompareOptions {
  double seconds = 2;
  std::optional<double> tolerance;
};

// `inputs` are A's. B takes them by name, or in order if its names are others. If they do not fit B, it is
// timed on generated ones.
Comparison compare_engines(const std::string& name_a, const Engine& a, const std::string& name_b,
                           const Engine& b, const std::vector<NamedTensor>& inputs,
                           const CompareOptions& options);

}  // namespace outpace
