#pragma once

#include <memory>
#include <vector>

#include "passes/optimize.h"
#include "passes/rule.h"

namespace outpace::passes {

struct Notes {
  std::vector<RewriteNote> applied, declined;
};

// A graph that rules are rewriting. It remembers which rules have nothing to offer for which nodes.
class Driver {
 public:
  // Without `notes`, none are made. The options and the notes must outlive the driver.
  Driver(Graph graph, const OptimizeOptions& options, Notes* notes);
  ~Driver();

  // Passes over the graph again and again, offering each node to the rules in order, until none applies.
  // Adds to the applied notes; the declined ones are replaced by those that hold for the result.
  // Returns whether any applied.
  bool rewrite_until_stable(const std::vector<Rule>& rules);

  // Without unused nodes and the table of origins. `values` receives what stands for each of its nodes.
  Graph graph(std::vector<Value>& values) const;
  Graph finish();  // the same without a copy, which ends the driver

  // For a pass that is not a rule. The next call of rewrite_until_stable gives `better` to the readers.
  void replace(Value value, Value better);

 private:
  class Sweeper;

  const OptimizeOptions& options_;
  Notes* notes_;
  std::unique_ptr<Sweeper> sweeper_;
};

}  // namespace outpace::passes
