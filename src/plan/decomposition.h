#pragma once

#include <optional>

#include "plan/plan.h"

namespace outpace {

// The graph with those composites written out that would be slow or impossible as one step, and with surveys
// of masks. Nothing, if that changes nothing.
std::optional<Graph> with_composites_decomposed(const Graph& graph, const PlanOptions& options,
                                                ConstantCache* constants);

}  // namespace outpace
