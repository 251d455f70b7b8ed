#include "cuda/lower/targets.h"

#include <gtest/gtest.h>

#include <map>

#include "base/error.h"
#include "cuda/driver/compiler.h"
#include "ir/builder.h"
#include "support/case_builder.h"
#include "support/edge_cases.h"
#include "support/kernel_fit.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

std::vector<cuda::KernelLaunch> kernels_of(const cuda::Candidate& candidate) {
  std::vector<cuda::KernelLaunch> kernels;
  for (const cuda::Launch& launch : candidate.make().launches) {
    if (const auto* kernel = std::get_if<cuda::KernelLaunch>(&launch)) kernels.push_back(*kernel);
  }
  return kernels;
}

Graph widest_attention(int64_t heads) {
  Builder builder;
  const auto tokens = [&](const char* name) { return builder.input(name, DType::f32, {1, heads, 512, 128}); };
  builder.output("y", attention(tokens("query"), tokens("key"), tokens("value"), std::nullopt, {0.1}));
  return builder.finish();
}

Graph long_product() {
  Builder builder;
  builder.output("y", matmul(builder.input("x", DType::f32, {30, 8192}),
                             builder.constant(Tensor::zeros(DType::f32, {8192, 64}))));
  return builder.finish();
}

class Target : public ::testing::TestWithParam<std::string> {
 protected:
  Plan plan_of(const Graph& graph, bool halves) const {
    const Precision precision = halves ? Precision::fp16 : cuda::default_precision_of(device_);
    return make_plan(graph, cuda::plan_options_for(device_, precision));
  }

  cuda::KernelLaunch recurrence_kernel(const Graph& graph, bool halves) const {
    const Plan plan = plan_of(graph, halves);
    const Step& step = *std::ranges::find(plan.steps, StepKind::recurrence, &Step::kind);
    return kernels_of(cuda::propose(plan, step, device_, {}).at(0)).at(0);
  }

  cuda::DeviceSpec device_ = cuda::find_target(GetParam()).value();
};

// The seeds follow the target, so that together they cover more.
TEST_P(Target, AKernelOfEachFamilyCompilesAndFits) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  for (int seed = device_.multiprocessors; seed < device_.multiprocessors + case_count(1); ++seed) {
    std::map<std::string, cuda::KernelLaunch> by_name;
    for (const Graph& graph : {random_attention(seed), random_depthwise(seed), random_conv(seed),
                               random_matmul(seed), random_reduction(seed), random_graph(seed)}) {
      const Plan plan = plan_of(graph, seed % 3 != 0);
      for (const Step& step : plan.steps) {
        for (const cuda::KernelLaunch& kernel :
             kernels_of(cuda::propose(plan, step, device_, {}, seed % 4 == 2).at(0)))
          by_name.emplace(kernel.name, kernel);
      }
    }
    for (const auto& [name, kernel] : by_name) EXPECT_EQ(misfit(kernel, device_), "") << "seed " << seed;
  }
}

TEST_P(Target, PooledSumsCompileAndFit) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  for (int seed = device_.multiprocessors; seed < device_.multiprocessors + case_count(1); ++seed) {
    const Plan plan = plan_of(random_pooled(seed, 300), true);
    const Step& step = *std::ranges::find_if(plan.steps, &Step::has_pooling);
    for (const cuda::KernelLaunch& kernel : kernels_of(cuda::propose(plan, step, device_, {}, false).at(0)))
      EXPECT_EQ(misfit(kernel, device_), "") << "seed " << seed;
  }
}

// cuDNN's good engines for one spatial axis copy the input and the output.
TEST_P(Target, CudnnHasRoomToCopyASignal) {
  constexpr int64_t kChannels = 32, kLength = 1 << 16;
  CaseBuilder make;
  const Value y = conv(make.input({1, kChannels, kLength}), make.constant({kChannels, kChannels, 3}),
                       {{1}, {1}, {1}, {1}});
  const Plan plan = plan_of(make.finish("", {y}, 0).graph, false);
  device_.has_cudnn = true;
  Switches libraries_only;
  libraries_only.wgmma = libraries_only.mma = false;
  int calls = 0;
  const Step& step = *std::ranges::find(plan.steps, StepKind::conv, &Step::kind);
  for (const cuda::Candidate& candidate : cuda::propose(plan, step, device_, libraries_only)) {
    if (!candidate.name.starts_with("cudnn")) continue;
    for (const cuda::Launch& launch : candidate.make().launches) {
      const auto* call = std::get_if<cuda::CudnnConv>(&launch);
      if (call == nullptr) continue;
      ++calls;
      EXPECT_GE(call->workspace_bytes, 2 * kChannels * kLength * size_of(DType::f32));
    }
  }
  EXPECT_GT(calls, 0);
}

TEST_P(Target, TheWidestAttentionHasTacticsThatFitItsSharedMemory) {
  for (const int64_t heads : {1, 64}) {
    for (const bool halves : {false, true}) {
      const Plan plan = plan_of(widest_attention(heads), halves);
      EXPECT_EQ(plan.steps.back().kind == StepKind::attention, plan.precision != Precision::fp32);
      for (const bool dynamic : {false, true}) {
        const auto candidates = cuda::propose(plan, plan.steps.back(), device_, {}, dynamic);
        EXPECT_FALSE(candidates.empty());
        for (const cuda::Candidate& candidate : candidates) {
          for (const cuda::KernelLaunch& kernel : kernels_of(candidate))
            EXPECT_LE(kernel.shared_bytes, device_.shared_bytes) << candidate.name;
        }
      }
    }
  }
}

TEST_P(Target, ProloguesBytesAndSplitSumsByWarpsCompileAndFit) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  int split = 0;
  for (int seed = 0; seed < case_count(1); ++seed) {
    std::vector<Graph> graphs = {random_gated(seed), random_normed(seed + 1), byte_case(seed).graph};
    if (device_.capability >= 89) graphs.push_back(float8_case(seed).graph);
    graphs.push_back(long_product());
    for (const Graph& graph : graphs) {
      const Plan plan = plan_of(graph, true);
      const auto last = std::ranges::find_if(plan.steps.rbegin(), plan.steps.rend(), &Step::is_anchor);
      const cuda::Candidate candidate =
          cuda::propose(plan, *last, device_, {.wgmma = false, .libraries = false}, seed % 2 == 1)[0];
      split += candidate.make().counters > 0 ? 1 : 0;
      EXPECT_EQ(misfit(kernels_of(candidate).back(), device_), "") << candidate.name;
    }
  }
  EXPECT_GT(split, 0);
}

// A model may have types that the card's tensor cores lack.
TEST_P(Target, Bfloat16AndFloat8HaveAFirstGuessThatCompiles) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  if (device_.capability > 80) GTEST_SKIP() << "the two oldest cards cover what later ones lack";
  Builder builder;
  const Value x = builder.input("x", DType::bf16, {1, 2, 64, 32});
  const Value attended = attention(x, x, x, std::nullopt, {0.1});
  const Value weights = builder.constant(Tensor::zeros(DType::bf16, {32, 64}));
  builder.output("y", matmul(reshape(attended, {128, 32}), weights));
  for (const Graph& graph : {builder.finish(), float8_case(0).graph}) {
    const Plan plan = plan_of(graph, true);
    for (const Step& step : plan.steps) {
      if (!step.is_anchor()) continue;
      const cuda::Candidate candidate = cuda::propose(plan, step, device_, {.libraries = false}).at(0);
      EXPECT_EQ(misfit(kernels_of(candidate).back(), device_), "") << candidate.name;
    }
  }
}

// The best guesses for a large layer have the most accumulators. With so short an epilogue, a spill would be
// the main loop's.
TEST_P(Target, TheLargestTilesByWarpsDoNotSpill) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  Builder builder;
  const Value x = builder.input("x", DType::f32, {32, 256, 60, 60});
  const Value weights = builder.constant(Tensor::zeros(DType::f32, {512, 256, 3, 3}));
  builder.output("y", mean(maximum(conv(x, weights, {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1}), 0), {2, 3}));
  const Graph graph = builder.finish();
  for (int seed = 0; seed < case_count(2); ++seed) {
    const Plan plan = plan_of(graph, seed / 10 % 2 == 0);
    const Step& step = *std::ranges::find(plan.steps, StepKind::conv, &Step::kind);
    const auto candidates =
        cuda::propose(plan, step, device_, {.wgmma = false, .libraries = false}, seed % 2 == 1);
    const cuda::Candidate& candidate = candidates[seed / 2 % 5 % candidates.size()];
    if (!candidate.name.starts_with("mma ")) {
      EXPECT_EQ(plan.precision, Precision::fp32);
      continue;
    }
    EXPECT_EQ(spilled_bytes(kernels_of(candidate).back(), device_), 0) << candidate.name << ", seed " << seed;
  }
}

TEST_P(Target, TheWidestRecurrencesFitAndDoNotSpill) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  using enum Recurrence::Cell;
  for (const auto cell : {lstm, gru_reset_before}) {
    for (const bool halves : {false, true}) {
      const cuda::KernelLaunch kernel = recurrence_kernel(recurrence_case(cell, 256, 1).graph, halves);
      EXPECT_EQ(misfit(kernel, device_), "");
      EXPECT_EQ(spilled_bytes(kernel, device_), 0) << kernel.source;
    }
  }
}

// A multiprocessor holds one block in float32 and two in 16 bits. The smallest cards have only a few.
TEST_P(Target, BlocksOfARecurrenceThatWaitForOneAnotherAreResidentAtOnce) {
  for (const int multiprocessors : {device_.multiprocessors, 14, 6}) {
    device_.multiprocessors = multiprocessors;
    const int64_t widest = cuda::plan_options_for(device_, Precision::fp16).recurrences.units;
    EXPECT_EQ(widest, multiprocessors == 6 ? 192 : 256);
    for (const auto& [units, batch] : {std::pair<int64_t, int64_t>{widest, 1}, {widest, 125}, {33, 999}}) {
      const Graph graph = recurrence_case(Recurrence::Cell::tanh, units, batch, 1).graph;
      for (const bool halves : {false, true}) {
        const cuda::KernelLaunch kernel = recurrence_kernel(graph, halves);
        EXPECT_NE(kernel.is_cooperative, kernel.cluster > 1);
        EXPECT_EQ(kernel.is_cooperative, device_.capability < 90);
        EXPECT_TRUE(!kernel.is_cooperative || kernel.grid[0] <= multiprocessors * (halves ? 2 : 1));
      }
    }
  }
}

TEST_P(Target, AWideLstmOverACommonBatchIsOneStep) {
  constexpr int64_t kUnits = 256, kSequences = int64_t{2} * 32;
  for (const Precision precision : {Precision::fp32, Precision::fp16})
    EXPECT_GE(cuda::plan_options_for(device_, precision).recurrences.products,
              kSequences * 4 * kUnits * kUnits);
}

INSTANTIATE_TEST_SUITE_P(Each, Target, ::testing::ValuesIn(cuda::target_names()),
                         [](const auto& test) { return test.param; });

// A transformer's layer over many tokens takes the tiles with the most accumulators.
TEST(Targets, TheLargestDynamicTilesOfHopperDoNotSpill) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  Builder builder;
  const Shape shape = {9856, 2304};
  const Value y = matmul(builder.input("x", DType::f32, {shape[0], 768}),
                         builder.constant(Tensor::zeros(DType::f32, {768, shape[1]})));
  const Value bias = builder.input("bias", DType::f32, {1, shape[1]});
  builder.output("y", mean(y + broadcast(bias, shape), {1}));
  const cuda::DeviceSpec device = cuda::DeviceSpec::h100();
  const Plan plan = make_plan(builder.finish(), cuda::plan_options_for(device, Precision::fp16));
  const Step& step = *std::ranges::find(plan.steps, StepKind::matmul, &Step::kind);
  const cuda::Candidate candidate = cuda::propose(plan, step, device, {}, /*dynamic=*/true).at(0);
  EXPECT_TRUE(candidate.name.starts_with("wgmma 128x192")) << candidate.name;
  EXPECT_EQ(spilled_bytes(kernels_of(candidate).back(), device), 0);
}

TEST(Targets, AKernelThatIsTooLargeIsFoundOut) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  const cuda::KernelLaunch kernel{.name = "turn",
                                  .source = R"(extern "C" __global__ void turn(int* x) {
        __shared__ int held[256];
        held[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = held[255 - threadIdx.x];
      })",
                                  .threads = 256,
                                  .shared_bytes = 98 * 1024};
  for (const char* name : {"l4", "rtx5090"}) {
    cuda::DeviceSpec device = cuda::find_target(name).value();
    EXPECT_EQ(misfit(kernel, device), "");
    --device.shared_bytes;
    EXPECT_NE(misfit(kernel, device), "");
  }
}

TEST(Targets, AGpuThatIsNewerThanNvrtcGetsPtx) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  cuda::DeviceSpec device = cuda::find_target("rtx5090").value();
  const Plan plan = make_plan(random_grouped_conv(1, 32, 4), cuda::plan_options_for(device, Precision::fp16));
  const Step& step = *std::ranges::find(plan.steps, StepKind::conv, &Step::kind);
  const std::string source =
      kernels_of(cuda::propose(plan, step, device, {.libraries = false})[0]).back().source;
  EXPECT_FALSE(cuda::is_ptx(cuda::compile_kernel(source, device)));
  device.capability = 990;
  const std::string code = cuda::compile_kernel(source, device);
  EXPECT_TRUE(cuda::is_ptx(code));
  EXPECT_NE(code.find("mma.sync"), std::string::npos);
}

TEST(Targets, AStandInCompilesTheTargetsCodeForItself) {
  const cuda::DeviceSpec turing = cuda::find_target("T4").value(), hopper = cuda::DeviceSpec::h100();
  const cuda::DeviceSpec stand_in = cuda::imitating(turing, hopper);
  EXPECT_EQ(stand_in.architecture(), "sm_90a");
  EXPECT_EQ(stand_in.shared_bytes, turing.shared_bytes);
  EXPECT_THROW(cuda::imitating(hopper, turing), Error);
  EXPECT_THROW(cuda::imitating(hopper, cuda::find_target("b200").value()), Error);
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  EXPECT_NO_THROW(
      cuda::compile_kernel("static_assert(OUTPACE_CAPABILITY == 75 && __CUDA_ARCH__ == 900);", stand_in));
}

}  // namespace
}  // namespace outpace::testing
