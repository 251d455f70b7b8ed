#pragma once

#include "plan/plan.h"

namespace outpace {

class ConstantCache;

// make_plan, which reads no large constant that it has read for another plan of the same cache.
Plan make_plan(const Graph& graph, const PlanOptions& options, ConstantCache* constants);

}  // namespace outpace
