// The generated Region kernels, run on the host against the reference evaluator.
#include <gtest/gtest.h>

#include <set>

#include "base/error.h"
#include "reference/evaluator.h"
#include "support/edge_cases.h"
#include "support/fibers.h"
#include "support/h100_plan.h"
#include "support/host_kernels.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

void expect_kernels_match_cases(const std::vector<EdgeCase>& cases, Precision precision) {
  std::vector<RegionProgram> programs;
  for (const EdgeCase& edge_case : cases) programs.emplace_back(edge_case.graph, precision, programs.size());
  const KernelLibrary library(launches_of(programs));
  for (size_t i = 0; i < cases.size(); ++i)
    EXPECT_EQ(mismatches(cases[i], programs[i].run(library, cases[i].inputs), precision), "");
}

template <typename MakeGraph>
std::vector<RegionProgram> expect_kernels_match_seeds(int count, MakeGraph make_graph) {
  constexpr Precision kPrecisions[] = {Precision::fp32, Precision::fp16, Precision::fp32, Precision::fp16,
                                       Precision::bf16};
  std::vector<RegionProgram> programs;
  for (int seed = 0; seed < case_count(count); ++seed)
    programs.emplace_back(make_graph(seed), kPrecisions[seed % 5], seed);
  const KernelLibrary library(launches_of(programs));
  for (int seed = 0; seed < std::ssize(programs); ++seed) {
    const Graph graph = make_graph(seed);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    EXPECT_LE(worst_error(programs[seed].run(library, inputs), evaluate(graph, inputs)),
              tolerance_at(programs[seed].plan->precision))
        << "seed " << seed << "\n"
        << to_text(graph);
  }
  return programs;
}

Graph long_rows(int64_t length) {
  Builder builder;
  builder.output("y", mean(builder.input("x", DType::f32, {2, length}) + 1.0, {1}));
  return builder.finish();
}

cuda::KernelLaunch hand_written(const std::string& body) {
  return {"kernel",
          "#include \"common.cuh\"\n\nextern \"C\" __global__ void kernel(f32* data) {" + body + "}",
          {1, 1, 1},
          64,
          0,
          1,
          {cuda::Address{}}};
}

TEST(HostShim, NoticesWhatWouldFailOnAGpu) {
  const auto divergent = hand_written("if (threadIdx.x < 40) __syncthreads();"),
             misaligned = hand_written("data[0] = load_pack<4>(data + 1)[0];"),
             racing = hand_written("data[threadIdx.x] = 1; data[64 + threadIdx.x] = data[63 - threadIdx.x];");
  const KernelLibrary library({&divergent, &misaligned, &racing});
  const Tensor data = Tensor::zeros(DType::f32, {128});
  void* const argument = data.bytes();
  EXPECT_THROW(run_grid(library.find(divergent), &argument, 1, 64), Error);
  EXPECT_DEATH(run_grid(library.find(misaligned), &argument, 1, 64), "");
  run_grid(library.find(racing), &argument, 1, 64);
  EXPECT_EQ(data.real_at(64), 0);
}

TEST(RegionKernels, ComputeEveryFunctionOfEveryType) {
  expect_kernels_match_cases(scalar_cases(), Precision::fp32);
}

TEST(RegionKernels, HandleTheBoundaries) { expect_kernels_match_cases(boundary_cases(), Precision::fp16); }

TEST(RegionKernels, MatchRandomGraphs) { expect_kernels_match_seeds(100, random_graph); }

TEST(RegionKernels, MatchLongReductionsInEveryForm) {
  const auto programs = expect_kernels_match_seeds(
      60, [](int seed) { return seed < 3 ? long_rows(70001 + 7 * seed) : random_reduction(seed); });
  std::set<std::string> forms;
  for (const RegionProgram& program : programs) {
    for (const cuda::Tactic& tactic : program.tactics) {
      forms.insert(std::get<cuda::KernelLaunch>(tactic.launches[0]).name +
                   (tactic.launches.size() > 1 ? " in parts" : ""));
    }
  }
  for (const char* form :
       {"reduce_rows", "reduce_rows in parts", "reduce_columns", "reduce_columns in parts"})
    EXPECT_TRUE(forms.contains(form)) << form;
}

}  // namespace
}  // namespace outpace::testing
