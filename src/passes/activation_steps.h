#pragma once

#include <vector>

#include "ir/builder.h"

namespace outpace::passes {

// For each node, the nodes that read it, ascending. A graph output counts as a reader past the last node.
using Readers = std::vector<std::vector<NodeId>>;
Readers readers_of(const Graph& graph);

// One map of an activation: a function of one tensor and of numbers, free of any shape.
struct ActivationStep {
  struct Operand {
    static constexpr int kNumber = -1;
    int source;  // 0 for the activation's input, i + 1 for step i, or kNumber
    double number = 0;
    bool operator==(const Operand&) const = default;
  };
  Op op;
  std::vector<Operand> operands;
  bool operator==(const ActivationStep&) const = default;
};

struct Activation {
  std::vector<ActivationStep> steps;
  // For each count of steps from zero on, the one node through which everything later reads the
  // activation's input, or -1 where there are several. The last is never -1.
  std::vector<NodeId> exits;
};

// The longest activation that stands between a floating-point node and all its readers.
Activation activation_after(const Graph& graph, const Readers& readers, NodeId start);

Value apply_steps(const Activation& activation, size_t count, Value x);

}  // namespace outpace::passes
