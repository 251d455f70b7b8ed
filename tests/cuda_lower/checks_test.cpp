// The kernels that check indices, run on the host and compiled for a GPU.
#include <gtest/gtest.h>

#include "cuda/driver/compiler.h"
#include "onnx/import/pending_checks.h"
#include "plan/fault_record.h"
#include "support/host_kernels.h"

namespace outpace::testing {
namespace {

constexpr int64_t kLowestIndex = -5, kHighestIndex = 4, kUnwrittenWord = -1;

struct CheckedGraph {
  Graph graph;
  RangeChecks checks;
};

CheckedGraph checking(Builder& builder, const std::vector<Value>& indices) {
  onnx::PendingChecks pending;
  for (const Value each : indices) pending.add(each, {kLowestIndex, kHighestIndex}, std::nullopt);
  onnx::PendingChecks::Taken taken = pending.take();
  for (const Value words : taken.outputs) builder.output("checks", words);
  return {builder.finish(), std::move(taken.checks)};
}

CheckedGraph checking_two_inputs(int64_t length) {
  Builder builder;
  return checking(builder,
                  {builder.input("a", DType::i64, {length}), builder.input("b", DType::i32, {length})});
}

TEST(Checks, OnlyTheWordOfAFailedCheckIsWritten) {
  std::vector<HostProgram> programs;
  for (const int64_t length : {1, 5, 128, 1001, 70'000}) {
    const auto [graph, checks] = checking_two_inputs(length);
    for (const bool dynamic : {false, true})
      programs.emplace_back(graph, Precision::fp16, programs.size() / 2, dynamic, checks);
  }
  const KernelLibrary library(launches_of(programs));
  for (const HostProgram& program : programs) {
    const Shape& shape = program.plan->inputs[0].shape;
    const auto words_for = [&](int64_t first, int32_t second) {
      const std::vector<Tensor> inputs = {Tensor::zeros(DType::i64, shape), Tensor::zeros(DType::i32, shape)};
      inputs[0].data<int64_t>()[shape[0] - 1] = first;
      inputs[1].data<int32_t>()[shape[0] / 2] = second;
      Shape words;
      for (const Tensor& buffer : program.run(library, inputs))
        std::ranges::copy(buffer.integers(), std::back_inserter(words));
      return words;
    };
    SCOPED_TRACE(to_text(*program.plan));
    EXPECT_EQ(words_for(kLowestIndex, kHighestIndex), Shape({kUnwrittenWord, kUnwrittenWord}));
    EXPECT_EQ(words_for(INT64_MIN, 0), Shape({INT64_MIN - kLowestIndex, kUnwrittenWord}));
    EXPECT_EQ(words_for(0, kHighestIndex + 1), Shape({kUnwrittenWord, kHighestIndex + 1 - kLowestIndex}));
    EXPECT_EQ(words_for(7, -7), Shape({7 - kLowestIndex, -7 - kLowestIndex}));
  }
}

TEST(Checks, CompileAloneAndInAnEpilogue) {
  if (!cuda::compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  Builder builder;
  const Value product =
      matmul(builder.input("x", DType::f32, {1, 64}), builder.constant(Tensor::zeros(DType::f32, {64, 1})));
  const cuda::DeviceSpec device = cuda::DeviceSpec::h100();
  for (const auto& [graph, checks] :
       {checking_two_inputs(128), checking(builder, {cast(product, DType::i64)})}) {
    Plan plan = make_plan(graph, cuda::plan_options_for(device, Precision::tf32));
    adopt_checks(plan, checks);
    ASSERT_TRUE(writes_faults(plan, plan.steps.back()));
    for (const cuda::Candidate& candidate : cuda::propose(plan, plan.steps.back(), device, {}, false)) {
      for (const cuda::Launch& launch : candidate.make().launches) {
        if (const auto* kernel = std::get_if<cuda::KernelLaunch>(&launch)) {
          EXPECT_FALSE(cuda::compile_kernel(kernel->source, device).empty());
        }
      }
    }
  }
}

}  // namespace
}  // namespace outpace::testing
