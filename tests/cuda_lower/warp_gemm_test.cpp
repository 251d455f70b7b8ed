// The implicit GEMM by mma.sync, run on the host against the reference evaluator.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "cuda/lower/targets.h"
#include "reference/evaluator.h"
#include "support/case_builder.h"
#include "support/edge_cases.h"
#include "support/h100_plan.h"
#include "support/host_kernels.h"
#include "support/random_graphs.h"
#include "support/special_values.h"

namespace outpace::testing {
namespace {

// Few multiprocessors make small problems take large tiles, and many make them split their sums.
HostProgram on_some_card(const Graph& graph, int seed, const char* target) {
  constexpr Precision kPrecisions[] = {Precision::fp16, Precision::tf32, Precision::fp16, Precision::bf16,
                                       Precision::fp16};
  cuda::DeviceSpec device = cuda::find_target(target).value();
  if (seed % 2 == 1) device.multiprocessors = 1;
  return {graph, device, device.capability < 80 ? Precision::fp16 : kPrecisions[seed % 5], seed / 2,
          seed % 4 == 2};
}

const char* target_of(int seed) { return seed % 3 == 0 ? "t4" : "a100"; }

// Returns the names of all tactics.
template <typename MakeGraph>
std::string expect_right_by_warps(int count, MakeGraph make_graph) {
  std::vector<HostProgram> programs;
  for (int seed = 0; seed < case_count(count); ++seed)
    programs.push_back(on_some_card(make_graph(seed), seed, target_of(seed)));
  const KernelLibrary library(launches_of(programs));
  std::string all;
  for (int seed = 0; seed < std::ssize(programs); ++seed) {
    const HostProgram& program = programs[seed];
    const std::string names = fmt::format("[{}]", fmt::join(program.names, "] ["));
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, names));
    const Graph graph = make_graph(seed);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    const double tolerance = tolerance_at(program.plan->precision);
    EXPECT_LE(worst_error(program.run(library, inputs), evaluate(graph, inputs)), tolerance);
    const SpecialValues special(graph, inputs, seed / 2);
    EXPECT_EQ(special.mismatch(program.run(library, special.inputs()), tolerance), "");
    all += names;
  }
  EXPECT_NE(all.find("[mma "), std::string::npos);
  return all;
}

TEST(WarpGemm, Convolutions) {
  expect_right_by_warps(8, [](int seed) { return random_conv(seed); });
}

TEST(WarpGemm, Volumes) {
  expect_right_by_warps(3, [](int seed) { return random_volume_conv(seed); });
}

TEST(WarpGemm, NarrowGroups) {
  expect_right_by_warps(2, [](int seed) { return random_grouped_conv(seed, 16, 4 + 4 * (seed % 2)); });
}

TEST(WarpGemm, ProductsAndPartners) {
  expect_right_by_warps(6,
                        [](int seed) { return seed % 3 == 2 ? random_paired(seed) : random_matmul(seed); });
}

TEST(WarpGemm, FoldedNorms) {
  expect_right_by_warps(3, [](int seed) { return random_normed(seed); });
}

TEST(WarpGemm, PooledSums) {
  expect_right_by_warps(6, [](int seed) { return random_pooled(seed); });
}

TEST(WarpGemm, PooledSumsOfAModelInFloat16) {
  const auto make_graph = [](int seed) {
    CaseBuilder make;
    const auto layer = [&](Value x) {
      return same_conv(x, make.constant({32, x.extent(1), 1, 1}, DType::f16));
    };
    const Value y = layer(cast(make.input({2, 8, 12, 13 + seed}), DType::f16)), wide = cast(y, DType::f32);
    return make.finish("", {seed % 2 == 0 ? mean(y * y, {2, 3}) : mean(wide * wide, {2, 3}), layer(y)}, 0)
        .graph;
  };
  for (const int seed : {0, 1})
    EXPECT_EQ(std::ranges::count_if(plan_for_h100(make_graph(seed)).steps, &Step::has_pooling), 1);
  expect_right_by_warps(2, make_graph);
}

// The deeper layer is summed in parts.
TEST(WarpGemm, PooledSumsOfFloat8) {
  for (const int depth : {32, 2100}) {
    CaseBuilder make;
    const Value codes = make.constant(
        Tensor::of(DType::u8, {64, depth, 1, 1}, std::vector<double>(size_t{64} * depth, 0x28)));
    const Value y =
        same_conv(to_float8(make.input({2, depth, 11, 13})), codes) + make.constant({1, 64, 1, 1});
    const EdgeCase each =
        make.finish("", {mean(y * y, {2, 3}), same_conv(y, make.constant({8, 64, 1, 1}))}, 0);
    const std::vector<HostProgram> programs = {on_some_card(each.graph, 0, "l4")};
    EXPECT_EQ(std::ranges::count_if(programs[0].plan->steps, &Step::has_pooling), 1);
    const KernelLibrary library(launches_of(programs));
    EXPECT_LE(worst_error(programs[0].run(library, each.inputs), evaluate(each.graph, each.inputs)),
              tolerance_at(Precision::fp16));
  }
}

TEST(WarpGemm, Prologues) {
  const std::string names = expect_right_by_warps(10, [](int seed) { return random_gated(seed); });
  EXPECT_NE(names.find("prologue apart"), std::string::npos);
  const Plan plan =
      make_plan(random_gated(0), cuda::plan_options_for(cuda::find_target("l4").value(), Precision::fp16));
  EXPECT_EQ(std::ranges::count_if(plan.steps, &Step::has_prologue), 1);
}

TEST(WarpGemm, BytesAreExactAndLongSumsAreSplit) {
  std::vector<EdgeCase> cases;
  std::vector<HostProgram> programs;
  for (int seed = 0; seed < case_count(8); ++seed) {
    cases.push_back(seed % 4 == 0 ? float8_case(seed / 4) : byte_case(seed));
    programs.push_back(on_some_card(cases.back().graph, seed, seed % 4 == 0 ? "l4" : target_of(seed)));
  }
  const KernelLibrary library(launches_of(programs));
  int64_t counters = 0;
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_EQ(mismatches(cases[i], programs[i].run(library, cases[i].inputs), programs[i].plan->precision),
              "");
    for (const cuda::Tactic& tactic : programs[i].tactics) counters += tactic.counters;
  }
  EXPECT_GT(counters, 0);
}

}  // namespace
}  // namespace outpace::testing
