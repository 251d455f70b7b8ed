// The causes of speed: which steps a graph needs, and where its tensors live.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "reference/evaluator.h"
#include "support/case_builder.h"
#include "support/h100_plan.h"
#include "support/host_plan.h"
#include "support/random_graphs.h"

namespace outpace::testing {
namespace {

class Fusing : public ::testing::Test, protected CaseBuilder {
 protected:
  // Plans at fp16, checks the result against the reference, and gives the kinds of the steps.
  std::string steps_for(const std::vector<Value>& outputs,
                        Plan (*make)(const Graph&, Precision) = plan_for_h100) {
    const EdgeCase model = finish("", outputs, 0);
    plan = make(model.graph, Precision::fp16);
    EXPECT_LE(worst_error(run_on_host(plan, model.inputs), evaluate(model.graph, model.inputs)),
              tolerance_at(Precision::fp16));
    std::string kinds;
    for (const Step& step : plan.steps) kinds += (kinds.empty() ? "" : " ") + std::string(name_of(step.kind));
    return kinds;
  }

  void TearDown() override {
    if (HasFailure()) std::fputs(to_text(plan).c_str(), stdout);
  }

  Value weights(const Shape& shape, int64_t fan_in) {
    Tensor tensor = constant(shape).node().as<Tensor>().converted(DType::f64);
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.data<double>()[i] /= std::sqrt(fan_in);
    return constant(tensor.converted(DType::f32));
  }

  Value convolved(Value x, int64_t filters, int64_t taps = 1) {
    return same_conv(x, weights({filters, x.extent(1), taps, taps}, x.extent(1) * taps * taps));
  }

  Value projected(Value x, int64_t width) { return matmul(x, weights({x.extent(-1), width}, x.extent(-1))); }

  Value activated(Value x) { return maximum(x + constant({x.extent(1), 1, 1}), 0); }

  // Linear interpolation to twice the extent, with half-pixel centres, as the importer spells it.
  Value doubled(Value x, int axis) {
    const int64_t extent = x.extent(axis);
    std::vector<int64_t> below, above;
    std::vector<double> shares;
    for (int64_t i = 0; i < 2 * extent; ++i) {
      below.push_back(std::max<int64_t>(i - 1, 0) / 2);
      above.push_back(std::min((i + 1) / 2, extent - 1));
      shares.push_back(i % 2 == 0 ? 0.75 : 0.25);
    }
    Shape along(x.rank(), 1);
    along[axis] = 2 * extent;
    const Value low = take(x, constant(Tensor::of_integers({2 * extent}, below)), axis);
    const Value high = take(x, constant(Tensor::of_integers({2 * extent}, above)), axis);
    const Tensor share = Tensor::of(DType::f32, along, shares);
    return low * (1.0 - constant(share)) + high * constant(share);
  }

  DType type_written_by(int step) const { return plan.buffers[plan.steps.at(step).writes.at(0)].dtype; }

  Plan plan;
};

TEST_F(Fusing, BiasResidualAndActivationJoinAConvolution) {
  const Value x = activated(convolved(input({1, 16, 8, 8}), 16));
  const Value y = maximum(convolved(x, 16, 3) + constant({16, 1, 1}) + x, 0);
  EXPECT_EQ(steps_for({y}), "copy conv conv");
}

TEST_F(Fusing, BiasResidualAndActivationJoinAProductAcrossReshapes) {
  const Value x = input({2, 12, 32});
  const Value hidden = map(Op::gelu, {projected(x, 64) + constant({64})});
  EXPECT_EQ(steps_for({map(Op::tanh, {projected(hidden, 32) + constant({32}) + x})}), "copy matmul matmul");
}

TEST_F(Fusing, ProducersWriteIntoSlicesOfAConcatenation) {
  const Value x = input({1, 16, 8, 8});
  const Value inner = concat({activated(convolved(x, 8)), activated(convolved(x, 24, 3))}, 1);
  const Value joined = concat({activated(convolved(x, 16, 5)), inner}, 1);
  ASSERT_EQ(steps_for({convolved(joined, 8)}), "copy conv conv conv conv");
  for (const int step : {1, 2, 3})
    EXPECT_EQ(plan.steps[step].writes, std::vector{plan.steps[4].operands[0].buffer});
}

TEST_F(Fusing, SplitAttentionNeedsNoCopy) {
  const Value splits = reshape(activated(convolved(input({1, 16, 12, 12}), 64, 3)), {1, 2, 32, 12, 12});
  const Value pooled = mean(reshape(reduce(Op::add, splits, {1}), {1, 32, 12, 12}), {2, 3});
  const Value scores = reshape(convolved(activated(convolved(pooled, 16)), 64), {1, 1, 2, 32});
  const Value shares = reshape(softmax(permute(scores, {0, 2, 1, 3}), 1), {1, 2, 32, 1, 1});
  const Value mixed = reshape(reduce(Op::add, splits * shares, {1}), {1, 32, 12, 12});
  EXPECT_EQ(steps_for({convolved(mixed, 16)}, optimized_plan_for_h100),
            "copy conv reduce conv conv reduce map conv");
}

TEST_F(Fusing, AttentionReadsQueriesKeysAndValuesWhereTheProductLeftThem) {
  const Value packed = projected(input({2, 12, 32}), 96) + constant({96});
  const Value parts = permute(reshape(packed, {2, 12, 3, 2, 16}), {2, 0, 3, 1, 4});
  const auto part = [&](int index) { return reshape(slice_axis(parts, 0, index, 1), {2, 2, 12, 16}); };
  const Value attended = attention(part(0), part(1), part(2), {}, {0.25});
  const Value y = projected(reshape(permute(attended, {0, 2, 1, 3}), {2, 12, 32}), 32);
  ASSERT_EQ(steps_for({y}), "copy matmul attention matmul");
  for (const View& operand : plan.steps[2].operands)
    EXPECT_EQ(plan.steps[1].writes, std::vector{operand.buffer});
}

TEST_F(Fusing, AConstantBiasLiesAlongTheKeys) {
  const Value x = input({2, 3, 40, 16}), bias = permute(constant({40, 40, 3}), {2, 0, 1});
  steps_for({attention(x, x, x, broadcast(reshape(bias, {1, 3, 40, 40}), {2, 3, 40, 40}), {0.25})});
  EXPECT_EQ(plan.steps.back().operands[3].strides, (Shape{0, 1600, 40, 1}));
}

TEST_F(Fusing, WindowPartitionAndItsReverseCostNoStep) {
  const Value x = activated(convolved(input({1, 16, 8, 12}), 32));
  const Value windows = reshape(permute(reshape(x, {1, 32, 2, 4, 3, 4}), {0, 2, 4, 3, 5, 1}), {6, 16, 32});
  const Value mixed = projected(windows, 32) + windows;
  const Value back =
      reshape(permute(reshape(mixed, {1, 2, 3, 4, 4, 32}), {0, 5, 1, 3, 2, 4}), {1, 32, 8, 12});
  EXPECT_EQ(steps_for({convolved(back, 8, 3)}), "copy conv matmul conv");
}

TEST_F(Fusing, ADecodersNormAndGateJoinItsProducts) {
  const auto block = [&](int64_t rows) {
    const Value x = input({rows, 64}), both = projected(norm(x, {{1}, 1e-5, false}), 256);
    return x + projected(map(Op::sigmoid, {slice_axis(both, 1, 0, 128)}) * slice_axis(both, 1, 128, 128), 64);
  };
  EXPECT_EQ(steps_for({block(1), block(16)}), "reduce matmul matmul matmul matmul");
}

TEST_F(Fusing, BilinearResizeIsOneStep) {
  EXPECT_EQ(steps_for({doubled(doubled(input({1, 16, 6, 7}), 2), 3)}, optimized_plan_for_h100), "map");
}

TEST_F(Fusing, BilinearResizeWritesIntoAConcatenation) {
  const Value coarse = convolved(input({1, 16, 4, 4}), 16), fine = convolved(input({1, 16, 8, 8}), 8);
  const Value joined = concat({doubled(doubled(coarse, 2), 3), fine}, 1);
  ASSERT_EQ(steps_for({convolved(joined, 8)}, optimized_plan_for_h100), "copy copy conv conv map conv");
  EXPECT_EQ(plan.steps[4].writes, std::vector{plan.steps[5].operands[0].buffer});
}

// Their loops run over a reshape that merges channels with pixels.
class Regrouping : public Fusing {
 protected:
  Value normed(Value image, int64_t groups) {
    return norm(reshape(image, {1, groups, element_count(image.shape()) / groups}), {{2}, 1e-5, true});
  }

  // How far the step's last loop moves its first load or store.
  int64_t innermost_stride(int step, Code code) const {
    const Region& region = plan.steps.at(step).region;
    return std::ranges::find(region.code, code, &Instruction::code)->offset.coefficient(region.rank() - 1);
  }
};

TEST_F(Regrouping, ASoftmaxOverAnImageReadsItInOrder) {
  const Value row = reshape(convolved(input({1, 8, 7, 7}), 64), {1, int64_t{64} * 7 * 7});
  ASSERT_EQ(steps_for({softmax(row, 1)}), "copy conv reduce");
  EXPECT_EQ(innermost_stride(2, Code::load), 1);
}

TEST_F(Regrouping, ANormOfOneSmallGroupKeepsTheOrder) {
  const Value image = convolved(input({1, 8, 7, 7}), 64), x = reshape(normed(image, 1), image.shape());
  ASSERT_EQ(steps_for({reduce(Op::max, x, {2, 3})}), "copy conv reduce reduce");
  EXPECT_EQ(innermost_stride(2, Code::load), 1);
  EXPECT_EQ(innermost_stride(2, Code::store), 1);
}

TEST_F(Regrouping, AnActivationKeepsTheOrderOfItsNorm) {
  const Value image = convolved(input({1, 8, 24, 24}), 32), x = normed(image, 8);
  const Value activation = reshape(x * map(Op::sigmoid, {x}), image.shape());
  ASSERT_EQ(steps_for({reduce(Op::max, activation, {2, 3}), mean(activation, {2})}),
            "copy conv map map reduce reduce");
  EXPECT_EQ(innermost_stride(3, Code::load), 1);
  EXPECT_EQ(innermost_stride(3, Code::store), 1);
}

// Two reductions read the result of a product, which therefore has to be stored.
class Storing : public Fusing {
 protected:
  DType stored_type_of(const std::function<Value(Value)>& function) {
    const Value y = function(projected(input({96, 16}), 96));
    EXPECT_EQ(steps_for({reduce(Op::max, y, {0}), reduce(Op::min, y, {1})}), "copy matmul reduce reduce");
    return type_written_by(1);
  }
};

TEST_F(Storing, OrdinaryActivationsAreHalves) {
  EXPECT_EQ(stored_type_of([](Value x) { return maximum(x, -1); }), DType::f16);
}

TEST_F(Storing, SquaresStayFloat32) {
  EXPECT_EQ(stored_type_of([](Value x) { return (x * 500.0) * (x * 500.0); }), DType::f32);
}

TEST_F(Storing, ScoresUnderAHugeMaskStayFloat32) {
  const Value mask = minimum(input({96}), 0) * 1e30;
  EXPECT_EQ(stored_type_of([&](Value x) { return x + mask; }), DType::f32);
}

TEST_F(Storing, AHugeMaskReachesAttentionInFloat32) {
  const Value x = input({1, 1, 80, 16}), mask = minimum(input({1, 1, 80, 80}), 0) * 1e30;
  steps_for({attention(x, x, x, mask, {0.25})});
  ASSERT_EQ(plan.steps.back().kind, StepKind::attention);
  EXPECT_EQ(plan.buffers[plan.steps.back().operands[3].buffer].dtype, DType::f32);
}

}  // namespace
}  // namespace outpace::testing
