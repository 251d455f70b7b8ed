#pragma once

#include <string>
#include <vector>

#include "report/explain/timed_step.h"

namespace outpace {

struct ChangedWeight {
  std::string name;
  std::vector<std::string> readers;  // B's nodes
  double relative_l2 = 0;            // infinite if its shape changed
};

// The float tensors that have one name in both models, and contents in B that are nowhere in A.
// The largest change comes first.
std::vector<ChangedWeight> changed_weights(const onnx::Source& a, const onnx::Source& b);

// The steps of one module and operator that have no like in the other model.
struct StepChange {
  std::string module, op;
  std::string node;  // of the slowest among them
  int a_steps = 0, b_steps = 0;
  double a_ms = 0, b_ms = 0;
};

// The largest difference in time comes first.
std::vector<StepChange> changed_steps(std::vector<TimedStep> a, std::vector<TimedStep> b);

}  // namespace outpace
