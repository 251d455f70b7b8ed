#include <gtest/gtest.h>

#include <map>
#include <set>

#include "base/error.h"
#include "cuda/device/compiler.h"
#include "support/edge_cases.h"
#include "support/h100_plan.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

// Compiles one candidate of each step, a different one for each seed. Every third is flexible.
template <typename MakeGraph>
void expect_kernels_compile(int count, MakeGraph make_graph,
                            const cuda::DeviceSpec& device = cuda::DeviceSpec::h100()) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  for (int seed = 0; seed < case_count(count); ++seed) {
    const Precision precision =
        device.capability < 80 ? Precision::fp16 : static_cast<Precision>(3 - seed % 4);
    const Plan plan = make_plan(make_graph(seed), cuda::plan_options_for(device, precision));
    for (const Step& step : plan.steps) {
      const auto candidates = cuda::propose(plan, step, device, {}, seed % 3 == 1);
      ASSERT_FALSE(candidates.empty());
      for (const cuda::Launch& launch : candidates[seed % candidates.size()].make().launches) {
        const auto* kernel = std::get_if<cuda::KernelLaunch>(&launch);
        if (kernel == nullptr) continue;
        ASSERT_LE(kernel->shared_bytes, device.shared_bytes);
        try {
          ASSERT_FALSE(cuda::compile_kernel(kernel->source, device).empty());
        } catch (const Error& error) {
          FAIL() << "seed " << seed << ": " << error.what() << "\n" << kernel->source;
        }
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

TEST(Kernels, CompileForDepthwiseConvolutions) {
  expect_kernels_compile(4, [](int seed) { return random_depthwise(seed); });
}

TEST(Kernels, CompileForProducts) {
  expect_kernels_compile(4, [](int seed) { return random_matmul(seed); });
}

TEST(Kernels, CompileForAttention) {
  expect_kernels_compile(4, [](int seed) { return random_attention(seed); });
}

TEST(Kernels, CompileForReductions) {
  expect_kernels_compile(10, [](int seed) { return random_reduction(seed); });
}

TEST(Kernels, CompileForRoutines) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  const cuda::DeviceSpec turing = {"Turing", 75, 40, 64 * 1024, true, true};
  std::map<std::string, std::set<std::string>> sources;  // by kernel
  for (const EdgeCase& edge_case : routine_cases()) {
    const Plan plan = plan_for_h100(edge_case.graph);
    for (const Step& step : plan.steps) {
      if (!step.is_routine()) continue;
      for (const cuda::Launch& launch : cuda::propose(plan, step, turing, {})[0].make().launches) {
        const auto& kernel = std::get<cuda::KernelLaunch>(launch);
        if (std::ssize(sources[kernel.name]) < case_count(1)) sources[kernel.name].insert(kernel.source);
      }
    }
  }
  for (const auto& [name, variants] : sources) {
    for (const std::string& source : variants) {
      for (const cuda::DeviceSpec& device : {turing, cuda::DeviceSpec::h100()})
        EXPECT_FALSE(cuda::compile_kernel(source, device).empty()) << name;
    }
  }
}

TEST(Kernels, CompileForTuring) {
  expect_kernels_compile(4, random_graph, {"Turing", 75, 40, 64 * 1024, true, true});
}

}  // namespace
}  // namespace outpace::testing
