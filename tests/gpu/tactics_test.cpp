// Every tactic against the reference evaluator, on a real GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "cuda/device/backend.h"
#include "cuda/device/forced.h"
#include "reference/evaluator.h"
#include "support/h100_plan.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

std::vector<Tensor> run_once(Context& context, const Plan& plan, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  outputs.reserve(plan.outputs.size());
  for (const TensorInfo& output : plan.outputs) outputs.emplace_back(output.dtype, output.shape);
  context.run(inputs, outputs);
  return outputs;
}

void expect_right_and_repeatable(const Program& program, const std::vector<Tensor>& inputs,
                                 const std::vector<Tensor>& expected) {
  const auto context = program.make_context();
  const std::vector<Tensor> first = run_once(*context, program.plan(), inputs),
                            second = run_once(*context, program.plan(), inputs);
  EXPECT_LE(worst_error(first, expected), tolerance_at(program.plan().precision));
  for (size_t i = 0; i < first.size(); ++i)
    EXPECT_EQ(std::memcmp(first[i].bytes(), second[i].bytes(), first[i].byte_size()), 0);
}

// Round k builds each step with its k-th candidate.
void expect_every_tactic_right(const Graph& graph, int seed, Precision precision,
                               const std::set<std::string>& disabled) {
  const cuda::DeviceSpec device = cuda::device_spec(0);
  if (device.capability < 80 && precision != Precision::fp32) precision = Precision::fp16;
  const Plan plan = make_plan(graph, cuda::plan_options_for(device, precision));
  const BuildOptions options{
      .tune = false, .cache = DiskCache(::testing::TempDir() + "outpace-kernels"), .disabled = disabled};
  const std::vector<Tensor> inputs = random_inputs(graph, seed), expected = evaluate(graph, inputs);
  cuda::compile_candidates(plan, device, options);
  std::vector<std::vector<std::string>> rounds;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    const auto candidates = cuda::propose(plan, plan.steps[step], device, disabled);
    rounds.resize(std::max(rounds.size(), candidates.size()), std::vector<std::string>(plan.steps.size()));
    for (size_t round = 0; round < candidates.size(); ++round) rounds[round][step] = candidates[round].name;
  }
  for (const auto& names : rounds) {
    std::string trace = fmt::format("seed {} at {}:", seed, name_of(precision));
    for (const std::string& name : names) trace += " [" + name + "]";
    SCOPED_TRACE(trace);
    const cuda::ForcedBuild build = cuda::build_forced(0, plan, names, options);
    if (build.program) {
      expect_right_and_repeatable(*build.program, inputs, expected);
    } else {
      EXPECT_TRUE(trace.find("[cu") != std::string::npos) << "only a library may refuse: " << build.refusal;
    }
  }
}

class Tactics : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  }

  // The parameter picks a share of the seeds, so that processes can divide the work.
  template <typename MakeGraph>
  void check(int count, MakeGraph make_graph, const std::set<std::string>& disabled = {}) {
    constexpr Precision kPrecisions[] = {Precision::fp16, Precision::tf32, Precision::fp16, Precision::bf16,
                                         Precision::fp32};
    for (int seed = GetParam(); seed < case_count(count); seed += 2) {
      expect_every_tactic_right(make_graph(seed), seed, kPrecisions[seed % 5], disabled);
    }
  }
};

TEST_P(Tactics, Graphs) { check(60, random_graph); }
TEST_P(Tactics, Convolutions) {
  check(40, [](int seed) { return random_conv(seed); });
}
TEST_P(Tactics, LargeConvolutions) {
  check(14, [](int seed) { return random_conv(seed + 1000, 900); });
}
TEST_P(Tactics, Depthwise) {
  check(20, [](int seed) { return random_depthwise(seed, seed % 4 == 0 ? 400 : 1); });
}
TEST_P(Tactics, Products) {
  check(30, [](int seed) { return random_matmul(seed, seed % 3 == 0 ? 401 : 1); });
}
TEST_P(Tactics, Attention) {
  check(20, [](int seed) { return random_attention(seed, seed % 4 == 0 ? 61 : 1); });
}
TEST_P(Tactics, Reductions) {
  check(40, [](int seed) { return random_reduction(seed, seed % 8 == 0 ? 31 : 1); });
}
TEST_P(Tactics, Libraries) {
  check(30, [](int seed) { return seed % 3 == 0 ? random_matmul(seed) : random_conv(seed); }, {"wgmma"});
}

INSTANTIATE_TEST_SUITE_P(Gpu, Tactics, ::testing::Values(0, 1));

}  // namespace
}  // namespace outpace::testing
