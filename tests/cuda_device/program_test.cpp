#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <numeric>
#include <random>

#include "base/compare.h"
#include "base/error.h"
#include "cuda/runtime/backend.h"
#include "ir/custom_call.h"
#include "reference/evaluator.h"

namespace outpace::cuda {
namespace {

Tensor wave(const Shape& shape, double scale) {
  std::vector<double> values(element_count(shape));
  for (size_t index = 0; index < values.size(); ++index)
    values[index] = scale * std::sin(static_cast<double>(index % 9973));
  return Tensor::of(DType::f32, shape, values);
}

// Two convolutions side by side, joined and followed by a product.
Graph branching_graph() {
  Builder builder;
  const Value x = builder.input("x", DType::f32, {2, 16, 8, 8});
  const Value wide = conv(x, builder.constant(wave({32, 16, 3, 3}, 0.1)), {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
  const Value narrow = conv(x, builder.constant(wave({32, 16, 1, 1}, 0.3)), {{1, 1}, {1, 1}, {0, 0}, {0, 0}});
  const Value bias = builder.constant(wave({1, 32, 1, 1}, 1));
  const Value joined = concat({maximum(wide + bias, 0), narrow}, 1);
  builder.output(
      "y", matmul(reshape(permute(joined, {0, 2, 3, 1}), {128, 64}), builder.constant(wave({64, 24}, 0.2))));
  return builder.finish();
}

Graph doubling_graph(int64_t elements) {
  Builder builder;
  builder.output("y", builder.input("x", DType::f32, {elements}) * 2);
  return builder.finish();
}

Graph product_graph(int64_t rows, const Tensor& weights) {
  Builder builder;
  builder.output(
      "y", matmul(builder.input("x", DType::f32, {rows, weights.shape()[0]}), builder.constant(weights)) + 1);
  return builder.finish();
}

class CudaProgramTest : public testing::Test {
 protected:
  void SetUp() override {
    if (device_count() == 0) GTEST_SKIP() << "there is no GPU";
    backend_ = make_backend(0);
    options_.cache = DiskCache(folder_);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  Plan plan() const { return make_plan(graph_, backend_->plan_options(Precision::fp32)); }
  // On a new back end, which shares nothing with earlier builds.
  std::unique_ptr<Program> build() const { return make_backend(0)->build(plan(), options_); }

  // The output's bytes, after checking it against the reference.
  std::string run_checked(const Program& program, Context& context) {
    input_ = wave(program.plan().inputs[0].shape, 1);
    const Tensor output(DType::f32, program.plan().outputs[0].shape);
    context.run({input_}, {output});
    EXPECT_LT(difference(output, evaluate(graph_, {input_})[0]).relative_l2, 1e-4);
    return {output.data<char>(), static_cast<size_t>(output.byte_size())};
  }
  std::string run_checked(const Program& program) { return run_checked(program, *program.make_context()); }

  std::string folder_ = testing::TempDir() + "outpace-cuda-" + std::to_string(std::random_device()());
  Graph graph_ = branching_graph();
  std::unique_ptr<Backend> backend_;
  BuildOptions options_;
  Tensor input_;
};

TEST_F(CudaProgramTest, CustomCallsRunInsideTheGraphOrBetweenItsPieces) {
  for (const bool capturable : {true, false}) {
    int calls = 0;
    const auto halves = std::make_shared<CustomCall>(CustomCall{
        .name = "halves", .result_types = {{DType::f32, {8}}, {DType::f32, {8}}}, .capturable = capturable});
    halves->on_host = [](CustomCall::Pointers pointers) {
      for (size_t half = 0; half < 2; ++half)
        std::copy_n(static_cast<const float*>(pointers.inputs[0]) + 8 * half, 8,
                    static_cast<float*>(pointers.results[half]));
    };
    halves->on_cuda = [&](CustomCall::Pointers pointers, void* stream) {
      ++calls;
      const std::unique_ptr<Queue> queue = backend_->make_queue(stream);
      for (size_t half = 0; half < 2; ++half)
        queue->copy(pointers.results[half], static_cast<const float*>(pointers.inputs[0]) + 8 * half, 32);
    };
    Builder builder;
    const std::vector<Value> parts = custom(builder, halves, {builder.input("x", DType::f32, {16}) * 2});
    builder.output("y", parts[0] - parts[1]);
    graph_ = builder.finish();
    const auto program = build();
    const auto context = program->make_context();
    EXPECT_EQ(run_checked(*program, *context), run_checked(*program, *context));
    EXPECT_EQ(calls, capturable ? 1 : 2);
    EXPECT_EQ(program->make_timer({input_}, {Tensor(DType::f32, {8})})->time_steps(2).size(), 3);
  }
}

TEST_F(CudaProgramTest, ASecondBuildFindsEverythingInTheCache) {
  const auto cold = build();
  EXPECT_GT(cold->summary().kernels_compiled, 0);
  EXPECT_GT(cold->summary().steps_tuned, 0);
  EXPECT_GE(cold->summary().launches, cold->plan().steps.size());
  EXPECT_EQ(cold->summary().notes, std::vector<std::string>());
  const auto warm = build();
  EXPECT_EQ(warm->summary().kernels_compiled + warm->summary().steps_tuned, 0);
  EXPECT_EQ(run_checked(*cold), run_checked(*warm));
}

TEST_F(CudaProgramTest, ABlobGivesTheSameBitsWithoutCompilingOrTuning) {
  const auto original = build();
  options_ = {.blob = Bytes::from(original->compiled_blob())};
  const auto loaded = build();
  EXPECT_EQ(loaded->summary().kernels_compiled + loaded->summary().steps_tuned, 0);
  EXPECT_EQ(loaded->summary().notes, std::vector<std::string>());
  EXPECT_EQ(run_checked(*original), run_checked(*loaded));
}

TEST_F(CudaProgramTest, ADamagedBlobCostsOnlyANote) {
  options_.tune = false;
  options_.blob = Bytes::from(build()->compiled_blob().substr(1));
  const auto program = build();
  EXPECT_EQ(program->summary().notes.size(), 1);
  run_checked(*program);
}

TEST_F(CudaProgramTest, NeitherScheduleNorContextChangesTheBits) {
  options_.tune = false;
  const auto program = build();
  const std::string expected = run_checked(*program);
  EXPECT_EQ(run_checked(*program), expected);
  for (const auto is_on : {&Switches::branches, &Switches::dependent_launch}) {
    options_.switches.*is_on = false;
    EXPECT_EQ(run_checked(*build()), expected);
  }
}

TEST_F(CudaProgramTest, MeasuringLeavesAContextUsable) {
  options_.tune = false;
  const auto program = build();
  const std::string expected = run_checked(*program);
  const Tensor output(DType::f32, program->plan().outputs[0].shape);
  const auto timer = program->make_timer({input_}, {output});
  EXPECT_EQ(timer->time_compute(5).size(), 5);
  EXPECT_GT(timer->time_pipeline(5), 0);
  const std::vector<double> steps = timer->time_steps(5);
  EXPECT_EQ(steps.size(), program->plan().steps.size());
  EXPECT_GT(std::reduce(steps.begin(), steps.end()), 0);
  std::fill_n(output.data<float>(), output.size(), 0);
  EXPECT_GT(timer->time_call().compute, 0);
  EXPECT_EQ(output.content(), expected);
}

TEST_F(CudaProgramTest, CarriesEmptyTensorsAndThoseOfManyChunks) {
  for (const int64_t elements : {0, 1, 2'000'003}) {
    graph_ = doubling_graph(elements);
    EXPECT_EQ(run_checked(*build()).size(), elements * sizeof(float));
  }
}

TEST_F(CudaProgramTest, ProgramsOfOneBackEndShareKernelsAndWeights) {
  options_ = {.tune = false, .dynamic_kernels = true};
  const Tensor weights = wave({256, 128}, 0.1);
  graph_ = product_graph(200, weights);
  const auto first = backend_->build(plan(), options_);
  EXPECT_GE(first->summary().weight_bytes_prepared, weights.byte_size());
  graph_ = product_graph(216, weights);
  const auto second = backend_->build(plan(), options_);
  EXPECT_EQ(second->summary().weight_bytes_prepared, 0);
  EXPECT_EQ(second->summary().weight_bytes, first->summary().weight_bytes);
  EXPECT_EQ(backend_->build(plan(), options_)->summary().kernels_compiled, 0);
  run_checked(*second);
  graph_ = product_graph(216, wave({256, 128}, 0.2));
  run_checked(*backend_->build(plan(), options_));
}

TEST_F(CudaProgramTest, AContextSurvivesTheGrowthOfItsWorkspace) {
  options_ = {.tune = false, .dynamic_kernels = true};
  Workspace workspace;
  const auto small = backend_->build(plan(), options_);
  const auto context = small->make_context_in(workspace);
  const std::string expected = run_checked(*small, *context);
  graph_ = doubling_graph(4'000'000);
  const auto large = backend_->build(plan(), options_);
  run_checked(*large, *large->make_context_in(workspace));
  graph_ = branching_graph();
  EXPECT_EQ(run_checked(*small, *context), expected);
}

TEST_F(CudaProgramTest, EnqueuingOnAlternateQueuesGivesTheSameBits) {
  options_.tune = false;
  const auto program = build();
  const auto context = program->make_context();
  const std::string expected = run_checked(*program, *context);
  for (const std::optional<void*> stream : {std::optional<void*>(), std::optional<void*>(nullptr)}) {
    const auto queue = backend_->make_queue(stream);
    const DeviceTensor input{DType::f32, input_.shape(), queue->allocate(input_.byte_size())};
    const DeviceTensor output{DType::f32, program->plan().outputs[0].shape,
                              queue->allocate(std::ssize(expected))};
    queue->copy(input.data.get(), input_.bytes(), input.byte_size());
    context->enqueue({&input, 1}, {&output, 1}, *queue);
    std::string result(expected.size(), 0);
    queue->copy(result.data(), output.data.get(), output.byte_size());
    queue->finish();
    EXPECT_EQ(result, expected);
  }
}

TEST_F(CudaProgramTest, EachForcedCandidateIsUsedOrRefused) {
  const Plan base = plan();
  options_.tune = false;
  compile_candidates(base, device_spec(0), options_);
  for (size_t step = 0; step < base.steps.size(); ++step) {
    for (const Candidate& candidate : propose(base, base.steps[step], device_spec(0), {})) {
      SCOPED_TRACE(candidate.name);
      options_.tactic_filter = [&](int at, const std::string& name) {
        return at == step && name == candidate.name;
      };
      const auto program = build();
      EXPECT_TRUE(program->summary().tactics[step] == candidate.name || candidate.name.starts_with("cu"));
      run_checked(*program);
    }
  }
}

TEST_F(CudaProgramTest, AFilterThatPassesNothingLeavesTheFirstGuesses) {
  options_.tactic_filter = [](int, const std::string&) { return false; };
  const ProgramSummary filtered = build()->summary();
  options_ = {.tune = false};
  EXPECT_EQ(filtered.steps_tuned, 0);
  EXPECT_EQ(filtered.tactics, build()->summary().tactics);
}

}  // namespace
}  // namespace outpace::cuda
