#include <algorithm>

#include "base/compare.h"
#include "base/statistics.h"
#include "build/accuracy.h"
#include "build/sample_inputs.h"
#include "demo_network.h"
#include "engine/examples.h"
#include "ir/builder.h"
#include "onnx/import/importer.h"
#include "report/table.h"
#include "verify/baseline.h"

namespace outpace {
namespace {

OutputCheck check_values(DType dtype, const std::vector<double>& actual, const std::vector<double>& expected,
                         const Tolerance& tolerance = {}) {
  return check_output({"y", Tensor::of(dtype, {std::ssize(actual)}, actual)},
                      Tensor::of(dtype, {std::ssize(expected)}, expected), tolerance);
}

TEST(Statistics, DescribesSamples) {
  std::vector<double> samples;
  for (int value = 200; value >= 1; --value) samples.push_back(value);
  const Distribution many = distribution_of(samples);
  EXPECT_EQ((std::vector{many.min, many.median, many.mean, many.p90, many.p99, many.max}),
            (std::vector<double>{1, 100.5, 100.5, 180, 198, 200}));
  EXPECT_EQ(distribution_of({7}).p99, 7);
  EXPECT_EQ(distribution_of({9, 1, 2}).median, 2);
}

TEST(Accuracy, TheLimitFollowsThePrecision) {
  const auto passes = [](double error, const Tolerance& tolerance) {
    return check_values(DType::f32, {1 + error}, {1}, tolerance).passed();
  };
  for (const auto& [precision, limit] :
       {std::pair{Precision::fp32, 1e-4}, std::pair{Precision::tf32, 1e-2}, std::pair{Precision::fp16, 1e-2},
        std::pair{Precision::bf16, 5e-2}}) {
    EXPECT_TRUE(passes(0.9 * limit, {precision}));
    EXPECT_FALSE(passes(1.1 * limit, {precision}));
  }
  EXPECT_FALSE(passes(1e-3, {Precision::fp16, 1e-4}));
  EXPECT_EQ(Tolerance().for_type(DType::f16), 1e-2);
}

TEST(Accuracy, NoToleranceExcusesIntegersShapesOrNaN) {
  const Tolerance generous{.fixed = 1e9};
  EXPECT_TRUE(examples::mentions(check_values(DType::i64, {1, 1000001}, {1, 1000000}, generous).problem,
                                 {"1 of 2", "1000001"}));
  EXPECT_EQ(check_values(DType::f32, {1}, {1, 1}, generous).problem, "expected float32 2");
  EXPECT_FALSE(check_values(DType::f32, {1, NAN}, {1, 1}, generous).passed());
  EXPECT_TRUE(check_values(DType::f32, {1, NAN}, {1, NAN}).passed());
}

TEST(SampleInputs, IndicesSpanTheirTableAndMasksPadTheEnd) {
  const std::vector<NamedTensor> inputs = sample_inputs(onnx::import_model(examples::embedding_model(), {}));
  const std::vector<int64_t> ids = inputs[0].tensor.integers();
  EXPECT_GE(std::ranges::min(ids), 0);
  EXPECT_LT(std::ranges::max(ids), 50);
  EXPECT_GT(std::ranges::max(ids), 25);
  for (int i = 0; i < 64; ++i) EXPECT_EQ(inputs[1].tensor.real_at(i), i < 48 ? 1 : 0);
}

TEST(SampleInputs, TokensIncludeTheFirstOfTheirVocabulary) {
  Builder builder;
  builder.output("rows", take(builder.constant(Tensor::zeros(DType::f32, {32000})),
                              builder.input("ids", DType::i64, {96}), 0));
  const std::vector<int64_t> ids = sample_inputs(builder.finish())[0].tensor.integers();
  for (const int64_t special : {0, 1, 2}) EXPECT_GT(std::ranges::count(ids, special), 0);
  EXPECT_GT(std::ranges::max(ids), 16000);
  EXPECT_LT(std::ranges::max(ids), 32000);
}

TEST(SampleInputs, WhatIsUnderARootIsPositive) {
  Builder builder;
  const Value x = builder.input("x", DType::f32, {100}), y = builder.input("y", DType::f32, {100});
  builder.output("z", map(Op::sqrt, {x}) + y);
  const std::vector<NamedTensor> inputs = sample_inputs(builder.finish());
  const auto least = [](const Tensor& tensor) {
    return *std::min_element(tensor.data<float>(), tensor.data<float>() + 100);
  };
  EXPECT_GT(least(inputs[0].tensor), 0);
  EXPECT_LT(least(inputs[1].tensor), 0);
}

TEST(SampleInputs, ASentenceHasItsFullLengthAndAPlausiblePace) {
  Builder builder;
  const Value lengths = builder.input("lengths", DType::i64, {3, 1}),
              settings = builder.input("settings", DType::f32, {8});
  const Value positions = builder.constant(Tensor::of_integers({5}, {0, 1, 2, 3, 4}));
  const Value kept = cast(map(Op::less, {positions, lengths}), DType::f32);
  builder.output("durations", kept * slice_axis(settings, 0, 1, 1));
  const std::vector<NamedTensor> inputs = sample_inputs(builder.finish());
  EXPECT_EQ(inputs[0].tensor.integers(), Shape(3, 5));
  for (int i = 0; i < 8; ++i) EXPECT_NEAR(inputs[1].tensor.real_at(i), 1, 0.25);
}

TEST(Baseline, AnUnfusedPlanAgreesWithTheEvaluator) {
  const Engine engine({demo_network()}, {.tune = false});
  const Graph graph = onnx::import_model(engine.source(), {});
  const std::vector<Tensor> inputs = engine.signature().bind(sample_inputs(graph));
  const Baseline evaluated = compute_baseline(graph, inputs, engine);
  const Baseline planned = compute_baseline(graph, inputs, engine, 0);
  EXPECT_NE(evaluated.computed_by, planned.computed_by);
  EXPECT_LT(difference(planned.outputs[0], evaluated.outputs[0]).relative_l2, 1e-5);
}

TEST(Table, AlignsCharactersAndEscapesControls) {
  Table table("lr");
  table.add_row({"é", "1"});
  table.add_row({"a\x1b", "100"});
  EXPECT_EQ(table.text(), "  é        1\n  a\\x1b  100\n");
}

}  // namespace
}  // namespace outpace
