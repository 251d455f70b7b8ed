#include "engine/engine.h"

#include <algorithm>
#include <thread>

#include "base/compare.h"
#include "engine/examples.h"
#include "engine/execution_context.h"
#include "onnx/import/importer.h"
#include "reference/evaluator.h"
#include "support/h100_target.h"

namespace outpace::examples {
namespace {

std::shared_ptr<const Engine> engine_of(onnx::Source source, EngineOptions options = {}) {
  options.precision = Precision::fp32;
  return std::make_shared<const Engine>(ModelFile{std::move(source)}, std::move(options));
}

InputShapes batch_of(int64_t rows) { return {{"x", {rows, 3}}}; }

TEST(Engine, MatchesTheReferenceEvaluator) {
  const Tensor image = wave({1, 3, 8, 8});
  const std::vector<Tensor> expected = evaluate(onnx::import_model(conv_model(), {}), {image});
  const std::vector<NamedTensor> outputs = ExecutionContext(engine_of(conv_model())).run({{"image", image}});
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_EQ(outputs[1].name, "pooled");
  for (size_t i = 0; i < 2; ++i) EXPECT_LT(difference(outputs[i].tensor, expected[i]).relative_l2, 1e-5);
}

TEST(Engine, RunsAnyShapeThatFitsAndKeepsEarlierResults) {
  ExecutionContext context(engine_of(affine_model(), {.shapes = {batch_of(1)}}));
  const Tensor first = context.run({{"", Tensor::of(DType::f32, {1, 3}, {1, 1, 1})}})[0].tensor;
  const Tensor second = context.run({{"", Tensor::of(DType::f64, {2, 3}, {0, 1, 2, 3, 4, 5})}})[0].tensor;
  const Tensor empty = context.run({{"", Tensor::zeros(DType::f32, {0, 3})}})[0].tensor;
  context.run({{"", Tensor::zeros(DType::f32, {1, 3})}});
  EXPECT_EQ(bits_of(first), bits_of(Tensor::of(DType::f32, {1, 3}, {2, 3, 4})));
  EXPECT_EQ(bits_of(second), bits_of(Tensor::of(DType::f32, {2, 3}, {1, 3, 7, 4, 9, 16})));
  EXPECT_EQ(empty.shape(), (Shape{0, 3}));
}

TEST(Engine, PreparesFoldedWeightsOnceForAllShapes) {
  onnx::SourceBuilder model;
  const std::string x = model.input("x", DType::f32, {"batch", 96});
  const std::string product = model.op("MatMul", {x, model.constant(wave({96, 64}))});
  const std::string scaled = model.op("Mul", {product, model.constant(wave({64}, 0.3))});
  model.output("y", model.op("Add", {scaled, model.constant(wave({64}, 1.1))}));
  const onnx::Source source = model.finish();
  const auto rows_of = [](int64_t rows) { return InputShapes{{"x", {rows, 96}}}; };
  const auto engine = engine_of(source, {.device = {DeviceKind::cpu}, .shapes = {rows_of(100)}});
  EXPECT_GE(engine->program_for(rows_of(100))->summary().weight_bytes_prepared, 96 * 64 * 4);
  // The second round finds every program evicted, and every layout of the weights that oneDNN chose.
  for (const bool warm : {false, true}) {
    for (int64_t rows = 101; rows < 113; ++rows) {
      const int64_t prepared = engine->program_for(rows_of(rows))->summary().weight_bytes_prepared;
      EXPECT_TRUE(prepared == 0 || !warm) << rows;
    }
  }
  const Tensor input = wave({120, 96});
  const Tensor expected = evaluate(onnx::import_model(source, rows_of(120)), {input})[0];
  EXPECT_LT(difference(ExecutionContext(engine).run({{"x", input}})[0].tensor, expected).relative_l2, 1e-5);
}

TEST(Engine, KeepsDeclaredProgramsAndOnlyRecentOthers) {
  const auto engine = engine_of(affine_model(), {.shapes = {batch_of(1), batch_of(1)}});
  EXPECT_EQ(engine->options().shapes.size(), 1);
  const std::weak_ptr<const Program> declared = engine->program_for(batch_of(1));
  const std::weak_ptr<const Program> undeclared = engine->program_for(batch_of(2));
  EXPECT_EQ(engine->program_for(batch_of(2)), undeclared.lock());
  for (int64_t rows = 3; rows < 3 + kRecentPrograms; ++rows)
    EXPECT_EQ(engine->program_for(batch_of(rows))->summary().steps_tuned, 0);
  EXPECT_FALSE(declared.expired());
  EXPECT_TRUE(undeclared.expired());
}

TEST(Engine, ThreadsShareOneEngineAcrossShapes) {
  constexpr int kThreads = 4, kShapes = 10;
  std::vector<std::string> expected;
  ExecutionContext alone(engine_of(affine_model()));
  for (int rows = 1; rows <= kShapes; ++rows)
    expected.push_back(bits_of(alone.run({{"", wave({rows, 3})}})[0].tensor));

  const auto engine = engine_of(affine_model(), {.threads = 1});
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      ExecutionContext context(engine);
      for (int call = 0; call < 3 * kShapes; ++call) {
        const int index = (call + 3 * thread) % kShapes;
        EXPECT_EQ(bits_of(context.run({{"", wave({index + 1, 3})}})[0].tensor), expected[index]);
      }
    });
  }
}

TEST(Engine, ListsEveryUnsupportedNodeBeforeOpeningTheDevice) {
  const EngineOptions absent_gpu{.device = {DeviceKind::cuda, 999}};
  for (const onnx::Dim& extent : {onnx::Dim(4), onnx::Dim("dynamic")}) {
    EXPECT_TRUE(refuses([&] { engine_of(unsupported_model(extent), absent_gpu); }, ErrorKind::unsupported,
                        {"2 unsupported nodes", "Frobnicate", "Twiddle"}));
  }
  EXPECT_TRUE(refuses([&] { engine_of(conv_model(), absent_gpu); }, ErrorKind::device, {}));
}

TEST(Engine, ADynamicModelHasNoDefaultShapes) {
  EXPECT_TRUE(
      refuses([] { engine_of(affine_model())->default_shapes(); }, ErrorKind::bad_input, {"--shape x:"}));
}

TEST(Engine, DisablingFusedAttentionDecomposesIt) {
  Builder builder;
  const Value x = builder.input("x", DType::f32, {1, 2, 16, 64});
  builder.output("y", attention(x, x, x, std::nullopt, {.scale = 0.125}));
  const Graph graph = builder.finish();
  const auto fused = [&](const std::set<std::string>& disabled) {
    check_optimization_names(disabled);
    const Plan plan = plan_for(graph, testing::h100_target(Precision::fp16), disabled);
    return std::ranges::count(plan.steps, StepKind::attention, &Step::kind);
  };
  EXPECT_EQ(fused({}), 1);
  EXPECT_EQ(fused({"fused-attention"}), 0);
}

TEST(Engine, DisablingEpiloguesAddsSteps) {
  const auto steps = [](const std::set<std::string>& disabled) {
    const auto engine = engine_of(conv_model(), {.disabled = disabled, .tune = false});
    return engine->program_for(engine->default_shapes())->plan().steps.size();
  };
  EXPECT_GT(steps({"epilogues"}), steps({}));
}

}  // namespace
}  // namespace outpace::examples
