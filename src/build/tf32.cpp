#include "build/tf32.h"

#include <algorithm>

#include "build/probes.h"

namespace outpace {

bool rounds_to_tf32(const Plan& plan, const Step& step) {
  return step.is_anchor() && !step.keeps_float32 && plan.buffers[step.operands[0].buffer].dtype == DType::f32;
}

bool may_round_to_tf32(const Engine& engine) {
  if (!engine.signature().is_dynamic()) {
    const DeclaredBuild& only = engine.declared_build(engine.default_shapes());
    if (only.syncs.empty()) {
      const Plan& plan = only.programs.front()->plan();
      return std::ranges::any_of(plan.steps, [&](const Step& step) { return rounds_to_tf32(plan, step); });
    }
  }
  // Other plans are to come.
  const onnx::Source& source = engine.source();
  return std::ranges::any_of(source.graph.nodes,
                             [&](const onnx::SourceNode& node) { return contains_product(source, node); });
}

}  // namespace outpace
