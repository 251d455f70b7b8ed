// The generated Region kernels, run on the host against the reference evaluator.
#include <gtest/gtest.h>

#include <set>

#include "base/error.h"
#include "cuda/lower/tactic_writer.h"
#include "reference/evaluator.h"
#include "support/edge_cases.h"
#include "support/fibers.h"
#include "support/h100_plan.h"
#include "support/host_kernels.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

void expect_kernels_match_cases(const std::vector<EdgeCase>& cases, Precision precision,
                                bool dynamic = false) {
  std::vector<HostProgram> programs;
  for (const EdgeCase& edge_case : cases)
    programs.emplace_back(edge_case.graph, precision, programs.size(), dynamic);
  const KernelLibrary library(launches_of(programs));
  for (size_t i = 0; i < cases.size(); ++i)
    EXPECT_EQ(mismatches(cases[i], programs[i].run(library, cases[i].inputs), precision), "");
}

template <typename MakeGraph>
std::vector<HostProgram> expect_kernels_match_seeds(int count, MakeGraph make_graph, bool dynamic = false) {
  constexpr Precision kPrecisions[] = {Precision::fp32, Precision::fp16, Precision::fp32, Precision::fp16,
                                       Precision::bf16};
  std::vector<HostProgram> programs;
  for (int seed = 0; seed < case_count(count); ++seed)
    programs.emplace_back(make_graph(seed), kPrecisions[seed % 5], seed, dynamic);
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
  return {
      .name = "kernel",
      .source = "#include \"common.cuh\"\n\nextern \"C\" __global__ void kernel(f32* data) {" + body + "}",
      .threads = 64,
      .arguments = {cuda::Address{}}};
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

TEST(RegionKernels, MultiplyBytesExactly) {
  expect_kernels_match_cases({byte_case(1), byte_case(2), byte_case(3), byte_case(4), float8_case(1),
                              packed_case(1), packed_case(2), packed_case(3)},
                             Precision::fp32);
}

TEST(RoutineKernels, MatchTheReference) { expect_kernels_match_cases(routine_cases(), Precision::fp32); }

TEST(RegionKernels, MatchRandomGraphs) { expect_kernels_match_seeds(100, random_graph); }

TEST(RegionKernels, MatchLargeMapsInEveryWalk) {
  std::string names;
  for (const HostProgram& program :
       expect_kernels_match_seeds(24, [](int seed) { return random_large_map(seed / 3); })) {
    for (const std::string& name : program.names) names += name;
  }
  for (const char* walk : {"patches", "coarsened by 2", "coarsened by 4"})
    EXPECT_NE(names.find(walk), std::string::npos) << walk;
}

void expect_reductions_match_in_every_form(int count, bool dynamic) {
  const auto programs = expect_kernels_match_seeds(
      count, [](int seed) { return seed < 3 ? long_rows(70001 + 7 * seed) : random_reduction(seed); },
      dynamic);
  std::set<std::string> forms;
  for (const HostProgram& program : programs) {
    for (const cuda::Tactic& tactic : program.tactics) {
      forms.insert(std::get<cuda::KernelLaunch>(tactic.launches[0]).name +
                   (tactic.launches.size() > 1 ? " in parts" : ""));
    }
  }
  for (const char* form :
       {"reduce_rows", "reduce_rows in parts", "reduce_columns", "reduce_columns in parts"})
    EXPECT_TRUE(forms.contains(form)) << form;
}

TEST(RegionKernels, MatchLongReductionsInEveryForm) { expect_reductions_match_in_every_form(60, false); }

TEST(DynamicKernels, HandleTheBoundaries) {
  expect_kernels_match_cases(boundary_cases(), Precision::fp16, true);
}

TEST(DynamicKernels, MatchRandomGraphs) { expect_kernels_match_seeds(40, random_graph, true); }

TEST(DynamicKernels, MatchLongReductionsInEveryForm) { expect_reductions_match_in_every_form(25, true); }

TEST(DynamicKernels, DivideExactlyUpToTheLargestIndex) {
  const Plan plan;
  const Step step{};
  cuda::TacticWriter tactic(plan, step, true);
  cuda::KernelWriter writer(tactic, "divide");
  const std::string data = writer.pointer(tactic.scratch(DType::u32, 3));
  writer.launch("common.cuh", "",
                fmt::format("{0}[1] = {0}[0] / {1}; {0}[2] = {0}[0] % {1};", data, writer.divisor(1)),
                {1, 1});
  const auto kernel = std::get<cuda::KernelLaunch>(tactic.finish().launches[0]);
  const KernelLibrary library({&kernel});
  for (const int64_t divisor :
       Shape{1, 2, 3, 7, 56, 641, 65537, (1 << 30) - 1, 1 << 30, INT32_MAX, int64_t{1} << 33}) {
    cuda::TacticWriter other(plan, step, true);
    cuda::KernelWriter numbers(other, "");
    numbers.divisor(divisor);
    numbers.launch("", "", "", {1, 1});
    auto number =
        std::get<cuda::Number>(std::get<cuda::KernelLaunch>(other.finish().launches[0]).arguments[0]);
    const int64_t last_multiple = INT32_MAX / divisor * divisor;
    for (const int64_t dividend :
         Shape{0, divisor - 1, divisor, last_multiple - 1, last_multiple, INT32_MAX}) {
      if (dividend < 0 || dividend > INT32_MAX) continue;
      std::array<uint32_t, 3> cells = {static_cast<uint32_t>(dividend)};
      const std::array<void*, 2> arguments = {cells.data(), number.words.data()};
      run_grid(library.find(kernel), arguments.data(), 1, 1);
      EXPECT_EQ(cells[1], dividend / divisor) << dividend << " / " << divisor;
      EXPECT_EQ(cells[2], dividend % divisor) << dividend << " % " << divisor;
    }
  }
}

}  // namespace
}  // namespace outpace::testing
