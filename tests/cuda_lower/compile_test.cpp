#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "cuda/driver/compiler.h"
#include "cuda/lower/targets.h"
#include "support/edge_cases.h"
#include "support/h100_plan.h"
#include "support/kernel_fit.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

// Compiles one candidate of each step, a different one for each seed. Every third is dynamic.
template <typename MakeGraph>
void expect_kernels_compile(int count, MakeGraph make_graph) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  const cuda::DeviceSpec device = cuda::DeviceSpec::h100();
  for (int seed = 0; seed < case_count(count); ++seed) {
    const auto precision = static_cast<Precision>(3 - seed % 4);
    const Plan plan = make_plan(make_graph(seed), cuda::plan_options_for(device, precision));
    for (const Step& step : plan.steps) {
      const auto candidates = cuda::propose(plan, step, device, {}, seed % 3 == 1);
      ASSERT_FALSE(candidates.empty());
      for (const cuda::Launch& launch : candidates[seed % candidates.size()].make().launches) {
        const auto* kernel = std::get_if<cuda::KernelLaunch>(&launch);
        if (kernel == nullptr) continue;
        ASSERT_EQ(misfit(*kernel, device), "") << "seed " << seed;
      }
    }
  }
}

TEST(Kernels, TheStridedCopyCompiles) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  EXPECT_FALSE(cuda::compile_kernel("#include \"strided_copy.cuh\"\n", cuda::DeviceSpec::h100()).empty());
}

TEST(Kernels, CompileForGraphs) { expect_kernels_compile(10, random_graph); }

TEST(Kernels, CompileForConvolutions) {
  expect_kernels_compile(8, [](int seed) { return random_conv(seed, seed % 2 == 0 ? 1 : 300); });
}

TEST(Kernels, CompileForPooledSums) {
  expect_kernels_compile(3, [](int seed) { return random_pooled(seed, 40); });
}

TEST(Kernels, CompileForPartnersAndAttentionsTerms) {
  expect_kernels_compile(4, [](int seed) { return random_paired(seed, 9); });
  expect_kernels_compile(3, random_attention_with_positions);
  expect_kernels_compile(2, [](int seed) { return random_masked_attention(5 * seed + 1); });
}

TEST(Kernels, CompileForNarrowGroups) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  const cuda::DeviceSpec device = cuda::DeviceSpec::h100();
  const Plan plan = plan_for_h100(random_grouped_conv(1, 32, 4));
  const Step& step = *std::ranges::find(plan.steps, StepKind::conv, &Step::kind);
  for (const bool by_library : {false, true}) {
    const auto disabled = by_library ? std::set<std::string>{"wgmma", "mma"} : std::set<std::string>{};
    const cuda::Tactic tactic =
        cuda::propose(plan, step, device, switches_without(disabled), by_library)[0].make();
    const auto& kernel = std::get<cuda::KernelLaunch>(tactic.launches.back());
    EXPECT_NE(kernel.source.find("kGroupChannels = 4"), std::string::npos);
    EXPECT_EQ(misfit(kernel, device), "");
  }
}

TEST(Kernels, CompileForDepthwiseConvolutions) {
  expect_kernels_compile(4, [](int seed) { return random_depthwise(seed); });
}

TEST(Kernels, CompileForProducts) {
  expect_kernels_compile(4, [](int seed) { return random_matmul(seed); });
}

TEST(Kernels, CompileForBytes) {
  expect_kernels_compile(4, [](int seed) { return byte_case(seed).graph; });
  expect_kernels_compile(3, [](int seed) { return float8_case(seed).graph; });
  expect_kernels_compile(2, [](int seed) { return packed_case(seed).graph; });
}

TEST(Kernels, CompileForAttention) {
  expect_kernels_compile(4, [](int seed) { return random_attention(seed); });
}

TEST(Kernels, CompileForReductions) {
  expect_kernels_compile(10, [](int seed) { return random_reduction(seed); });
}

TEST(Kernels, CompileForRoutines) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  std::map<std::string, std::map<std::string, cuda::KernelLaunch>> variants;  // by name and source
  for (const EdgeCase& edge_case : routine_cases()) {
    const Plan plan = plan_for_h100(edge_case.graph);
    for (const Step& step : plan.steps) {
      if (!step.is_routine()) continue;
      for (const cuda::Launch& launch :
           cuda::propose(plan, step, cuda::DeviceSpec::h100(), {})[0].make().launches) {
        const auto& kernel = std::get<cuda::KernelLaunch>(launch);
        if (std::ssize(variants[kernel.name]) < case_count(1)) variants[kernel.name][kernel.source] = kernel;
      }
    }
  }
  // Their sources are the same for every GPU. Each goes to the oldest, and to the others in turn.
  const std::vector<std::string> targets = cuda::target_names();
  size_t turn = 0;
  for (const auto& [name, kernels] : variants) {
    for (const auto& [source, kernel] : kernels) {
      for (const std::string& target : {targets[0], targets[1 + turn++ % (targets.size() - 1)]})
        EXPECT_EQ(misfit(kernel, cuda::find_target(target).value()), "");
    }
  }
}

}  // namespace
}  // namespace outpace::testing
