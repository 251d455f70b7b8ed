#include "verify/emulation.h"

#include <gtest/gtest.h>

#include "reference/evaluator.h"
#include "support/h100_plan.h"
#include "support/h100_target.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

// On a GPU, each of these graphs has a step with a part that the CPU's steps lack.
TEST(Emulation, LeavesOutNoWorkThatAGpuWouldMergeIntoAnAnchor) {
  const EmulatedBackend backend(h100_target);
  for (const Graph& graph : {random_pooled(0), random_pooled(5), random_normed(1), random_paired(1)}) {
    const auto program = backend.build(make_plan(graph, backend.plan_options(Precision::fp16)), {});
    const std::vector<Tensor> inputs = random_inputs(graph, 0);
    std::vector<Tensor> outputs;
    for (const TensorInfo& output : program->plan().outputs)
      outputs.push_back(Tensor::zeros(output.dtype, output.shape));
    program->make_context()->run(inputs, outputs);
    EXPECT_LE(worst_error(outputs, evaluate(graph, inputs)), tolerance_at(Precision::fp16));
  }
}

}  // namespace
}  // namespace outpace::testing
