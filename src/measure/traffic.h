#pragma once

#include <functional>

#include "base/statistics.h"
#include "engine/engine.h"

namespace outpace {

// Calls of varied sizes, each timed once from host tensors, as a new server would meet them.
struct Traffic {
  std::string source;
  Distribution latency;    // in milliseconds, with the first meetings
  int first_meetings = 0;  // calls that had to plan
  int64_t kernels_compiled = 0;
  double planning_ms = 0;  // for each call in the mean: what those took beyond a second run
  std::string obstacle;    // why sizes are planned one by one, if any is
};

// `next` gives a call's inputs, or nothing at the end.
using CallSource = std::function<std::optional<std::vector<NamedTensor>>()>;
Traffic time_traffic(const std::shared_ptr<const Engine>& engine, std::string source, const CallSource& next);

// On generated inputs of seeded sizes within the engine's ranges.
Traffic time_ranges(const std::shared_ptr<const Engine>& engine);

}  // namespace outpace
