#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/explain/timed_step.h"

// The time that another runtime takes for the same model, beside ours.
namespace outpace {

struct FrameworkTimes {
  // A node as that runtime calls it, or else a module's path with dots, without the modules inside it.
  struct Part {
    std::string node, module;
    double ms = 0;
  };

  std::string name;
  double ms = 0;  // of a call. The parts are scaled to add up to it
  std::vector<Part> parts;
};

// From {"name", "ms", "parts": [{"node" or "module", "ms"}]}. `origin` says in a message where that came
// from.
FrameworkTimes parse_framework_times(std::string_view json, const std::string& origin);

struct ModuleTimes {
  std::string module;
  double ms = 0, framework_ms = 0;
  std::vector<int> steps;
};

struct SideBySide {
  std::string framework;
  double framework_ms = 0;
  double unplaced_ms = 0;            // of the framework, in nodes that belong to no module of the model
  std::vector<ModuleTimes> modules;  // by our time less the framework's, descending
};

SideBySide side_by_side(const FrameworkTimes& times, const onnx::Source& source,
                        const std::vector<ModelNode>& nodes, const std::vector<TimedStep>& steps);

}  // namespace outpace
