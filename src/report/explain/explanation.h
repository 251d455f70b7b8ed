#pragma once

#include <optional>
#include <string>
#include <vector>

#include "measure/benchmark.h"
#include "report/explain/framework.h"
#include "report/explain/remedies.h"
#include "report/explain/timed_step.h"

namespace outpace {

struct Finding {
  std::string kind;  // one of a fixed set of words, for programs
  std::string text, remedy;
  double ms = 0;  // that the remedy could save
  std::vector<int> nodes, steps;
};

struct RewriteCount {
  std::string rule;
  int count = 0;
};

struct UnoptimizedRun {
  double ms = 0;
  int steps = 0;
};

// Where the time of one run goes.
struct Explanation {
  std::string model, device, precision;
  double ms = 0;         // of a run, which its steps add up to
  double serial_ms = 0;  // of the steps as they were timed, one after another
  DeviceLimits limits;
  bool has_tensor_cores = false;
  std::vector<ModelNode> nodes;
  std::vector<TimedStep> steps;
  std::vector<Finding> findings;  // the most at stake first

  std::optional<Benchmark> benchmark;  // absent for another engine's profile
  std::vector<RewriteCount> rewrites;  // the most frequent first
  std::optional<UnoptimizedRun> unoptimized;
  std::optional<SideBySide> against;
  std::optional<std::vector<TriedRemedy>> remedies;
  std::vector<std::string> notes;

  std::vector<int> unmapped;  // the layers of a profile that match no node

  double percent(double part_ms) const { return ms > 0 ? 100 * part_ms / ms : 0; }
  std::string verdict() const;
};

struct ExplainOptions {
  double seconds = 1;
  bool time_unoptimized = true;
  std::optional<Traffic> traffic;
  bool has_generated_inputs = false;
  std::optional<FrameworkTimes> against;
};

// Takes inputs as Signature::bind does.
Explanation explain_engine(const std::string& name, const BuiltEngine& built,
                           const std::vector<NamedTensor>& inputs, const ExplainOptions& options);

// Three significant digits, or more before the point.
std::string rounded(double value);

}  // namespace outpace
