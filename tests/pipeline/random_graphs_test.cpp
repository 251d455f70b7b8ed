#include "support/random_graphs.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "engine/device.h"
#include "engine/execution_context.h"
#include "engine/pipeline.h"
#include "reference/evaluator.h"
#include "support/h100_plan.h"
#include "support/special_values.h"

namespace outpace::testing {
namespace {

constexpr int kShares = 10;  // of the seeds, so that processes can divide the work

class Pipeline : public ::testing::TestWithParam<std::tuple<DeviceKind, int>> {};

// One back end and one workspace serve all graphs, as they serve an engine's shapes.
TEST_P(Pipeline, RandomGraphsMatchTheReference) {
  const auto [kind, share] = GetParam();
  std::vector<std::string> notes;
  OpenDevice device;
  try {
    device = open_device({kind}, 1, notes);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  Workspace workspace;
  for (int seed = share; seed < case_count(200); seed += kShares) {
    const Graph graph = random_graph(seed);
    const Precision precision = kind == DeviceKind::cuda && seed % 3 == 0 ? Precision::fp16 : Precision::fp32;
    PlanTarget target = target_of(*device.backend, precision);
    target.defers_shape_constants = seed / kShares % 2 == 1;
    const auto program =
        device.backend->build(plan_for(optimize_for(graph, target, {}), target, {}),
                              {.tune = false, .shares_weights = target.defers_shape_constants});
    const std::vector<Tensor> inputs = random_inputs(graph, seed),
                              outputs = allocate_outputs(program->plan());
    program->make_context_in(workspace)->run(inputs, outputs);
    EXPECT_LE(worst_error(outputs, evaluate(graph, inputs)), tolerance_at(precision)) << "seed " << seed;
    const SpecialValues special(graph, inputs, seed / kShares);
    program->make_context_in(workspace)->run(special.inputs(), outputs);
    EXPECT_EQ(special.mismatch(outputs, tolerance_at(precision)), "") << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(OnEachDevice, Pipeline,
                         ::testing::Combine(::testing::Values(DeviceKind::cpu, DeviceKind::cuda),
                                            ::testing::Range(0, kShares)),
                         [](const auto& test) {
                           return fmt::format("{}_{}", name_of(std::get<0>(test.param)),
                                              std::get<1>(test.param));
                         });

}  // namespace
}  // namespace outpace::testing
