#pragma once

#include <vector>

#include "passes/optimize.h"
#include "passes/rule.h"

namespace outpace::passes {

struct Notes {
  std::vector<RewriteNote> applied, declined;
};

// Rebuilds the graph again and again, offering each node to the rules in order, until none applies.
// Adds to the applied notes; the declined ones are replaced by those that hold for the result.
Graph rewrite_until_stable(Graph graph, const std::vector<Rule>& rules, Notes& notes);

}  // namespace outpace::passes
