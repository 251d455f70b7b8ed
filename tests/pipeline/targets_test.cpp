// Every kernel that a build could try, compiled for each target. It needs no GPU. The models are the ONNX
// files that OUTPACE_TEST_MODELS lists, or else a small one.
#include "cuda/lower/targets.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <sstream>

#include "base/parallel.h"
#include "cuda/driver/compiler.h"
#include "cuda/lower/repeats.h"
#include "engine/model_file.h"
#include "engine/pipeline.h"
#include "onnx/import/importer.h"
#include "support/kernel_fit.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

using KernelsBySource = std::map<std::string, cuda::KernelLaunch>;

void add_kernels(const Plan& plan, const cuda::DeviceSpec& device, KernelsBySource& kernels) {
  const std::vector<int> firsts = cuda::first_alike(plan);
  for (const int step : std::set(firsts.begin(), firsts.end())) {
    const auto candidates = cuda::propose(plan, plan.steps[step], device, {});
    EXPECT_FALSE(candidates.empty()) << "step " << step;
    for (const cuda::Candidate& candidate : candidates) {
      if (candidate.last_resort && candidates.size() > 1) continue;
      for (const cuda::Launch& launch : candidate.make().launches) {
        if (const auto* kernel = std::get_if<cuda::KernelLaunch>(&launch)) kernels[kernel->source] = *kernel;
      }
    }
  }
}

std::vector<Graph> graphs_to_compile() {
  const char* models = std::getenv("OUTPACE_TEST_MODELS");
  if (models == nullptr) return {random_conv(1)};
  std::vector<Graph> graphs;
  std::istringstream list(models);
  for (std::string path; list >> path;)
    graphs.push_back(onnx::import_model(read_model_file(path).source, {}));
  return graphs;
}

class ModelKernels : public ::testing::TestWithParam<std::tuple<std::string, bool>> {};

TEST_P(ModelKernels, CompileAndFit) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  const cuda::DeviceSpec device = cuda::find_target(std::get<0>(GetParam())).value();
  const Precision precision = std::get<1>(GetParam()) ? Precision::fp16 : cuda::default_precision_of(device);
  const PlanTarget target{cuda::plan_options_for(device, precision), true};
  KernelsBySource found;
  for (const Graph& graph : graphs_to_compile()) {
    add_kernels(plan_for(optimize_for(graph, target, {}), target, {}), device, found);
  }
  const std::vector<KernelsBySource::value_type> kernels(found.begin(), found.end());
  EXPECT_FALSE(kernels.empty());
  parallel_for(std::ssize(kernels),
               [&](int64_t index) { EXPECT_EQ(misfit(kernels[index].second, device), ""); });
  fmt::print("{} kernels for {} at {}\n", kernels.size(), device.architecture(), name_of(precision));
}

INSTANTIATE_TEST_SUITE_P(Targets, ModelKernels,
                         ::testing::Combine(::testing::ValuesIn(cuda::target_names()), ::testing::Bool()),
                         [](const auto& test) {
                           return std::get<0>(test.param) + (std::get<1>(test.param) ? "_fp16" : "_default");
                         });

}  // namespace
}  // namespace outpace::testing
