#include "passes/fixture.h"

namespace outpace {
namespace {

TEST(Constants, FoldWhateverTheirSize) {
  Model m;
  const Value table = call(Op::tanh, matmul(m.weights({80, 3}), m.weights({3, 80})));
  EXPECT_EQ(m.optimized({m.input({80, 80}) + table, call(Op::exp, m.weights({3}))}), "add");
  EXPECT_EQ(m.count(Kind::map), 1);
  EXPECT_EQ(m.count(Kind::matmul), 0);
}

TEST(Constants, BroadcastsAndTransposedWeightsStayViews) {
  Model m;
  const Value bias = call(Op::exp, broadcast(m.weights({80}), {4, 80}));
  m.optimized({matmul(m.input({4, 90}), permute(m.weights({80, 90}), {1, 0})) * m.weights({80}) + bias});
  EXPECT_EQ(m.outline(), "matmul add");
  EXPECT_EQ(m.result[m.first(Kind::matmul).inputs[1]].kind, Kind::permute);
  EXPECT_EQ(m.result[m.first(Kind::broadcast).inputs[0]].shape, (Shape{1, 80}));
}

TEST(Constants, AMapOfBroadcastsIsComputedCompactly) {
  Model m;
  const Value mask = broadcast(m.input({2, 1, 5}), {2, 7, 5});
  EXPECT_EQ(m.optimized({call(Op::exp, mask * 3.0)}), "mul exp broadcast");
}

TEST(Constants, AUniformMaskDisappears) {
  Model m;
  const Value all = map(Op::less, {m.weights({70, 70}), m.number(2)});
  EXPECT_EQ(m.optimized({select(all, m.input({70, 70}), m.number(-kInfinity))}), "");
}

TEST(Constants, EmptyTensorsLeaveTheGraph) {
  Model m;
  const Value none = call(Op::exp, m.input({2, 0})), x = m.input({2, 3});
  EXPECT_EQ(m.optimized({concat({none, x}, 1), reduce(Op::add, none, {1}), padded(none, {0, 1}, {0, 1}, 4)}),
            "");
}

TEST(Constants, EmptyTensorsThatStayHarmNoOtherRule) {
  Model m;
  m.options.disabled = {"constants"};
  const Value none = relu(permute(reshape(m.input({0, 6}), {2, 3, 0}), {2, 1, 0}));
  const Value joined = concat({permute(none, {0, 2, 1}), permute(m.input({4, 3, 2}), {0, 2, 1})}, 0);
  m.optimized({none, joined, slice_axis(padded(none, {1, 0, 0}, {1, 0, 0}), 0, 1, 1)});
  EXPECT_EQ(m.count(Kind::concat), 0);
}

TEST(Algebra, DropsWhatChangesNothing) {
  Model m;
  const Value x = m.input({2, 1, 3});
  const Value same = minimum(m.number(1) * -(-x) + 0.0, kInfinity) / 1.0;
  EXPECT_EQ(m.optimized({reduce(Op::max, cast(cast(same, DType::f64), DType::f32), {1})}), "");
}

TEST(Algebra, KeepsACastThatRounds) {
  Model m;
  EXPECT_EQ(m.optimized({cast(cast(m.input({9}), DType::f16), DType::f32)}), "cast cast");
}

TEST(Algebra, KeepsAProductWithZero) {
  Model m;
  EXPECT_EQ(m.optimized({m.input(Tensor::of(DType::f32, {2}, {kInfinity, 1})) * 0.0}), "mul");
}

TEST(Algebra, SpellsSmallPowersOut) {
  Model m;
  const Value x = m.input(Tensor::of(DType::f32, {6}, {0.3, 2, -1, -0.0, -kInfinity, kInfinity}));
  const std::string outline = m.optimized({power(x, 2), power(x, 0.5), power(x, -0.5), power(x, 1.5)});
  EXPECT_TRUE(outline.starts_with("mul ") && outline.ends_with(" select sqrt div pow")) << outline;
}

TEST(Algebra, MergesScalesOnlyAfterASum) {
  Model m;
  const Value x = m.input({3, 20});
  EXPECT_EQ(m.optimized({reduce(Op::add, x / 255.0 * 3.0, {1}) / 20.0 * 7.0}), "div mul reduce mul");
}

TEST(Algebra, MergesTheBiasesOfAProduct) {
  Model m;
  EXPECT_EQ(m.optimized({m.batch_norm(m.batch_norm(m.convolve(m.input({1, 3, 2, 2}), 4)))}), "conv add");
}

TEST(Algebra, KeepsShiftsThatMayCancel) {
  Model m;
  m.tolerance = 0;
  const Value x = m.input(Tensor::of(DType::f32, {1}, {-1}));
  m.optimized({x + 1.0 + 1e-8, (x * 0.5 + 0.5) * 3.0 + 1e-8, x * 0.1 + 1e6 - 1e6});
}

TEST(Algebra, RoundsAsWrittenBeforeAPoleOrTheEndOfADomain) {
  Model m;
  const auto tensor = [](const Shape& shape, const std::vector<double>& numbers) {
    return Tensor::of(DType::f32, shape, numbers);
  };
  const Value x = m.input(tensor({1, 2}, {41, -0.0}));
  const Value product = matmul(x, m.builder.constant(tensor({2, 2}, {1, 2, 0, 0})));
  const Value biased = product + m.builder.constant(tensor({2}, {-41, -82}));
  m.optimized({call(Op::log, biased + m.builder.constant(tensor({2}, {1e-8, 2e-8}))),
               call(Op::log, 1.0 - (x + 0.0) / 41.0), 1.0 / (x * 2.0 + 0.0),
               select(map(Op::less, {x * 3.0 / 123.0 - 1.0, m.number(0)}), m.number(5), m.number(7))});
}

TEST(Algebra, RoundsAsWrittenBeforeAStepFunction) {
  Model m;
  const Value x = m.input(Tensor::of(DType::f32, {2}, {41, 82}));
  EXPECT_EQ(m.optimized({call(Op::floor, x / 41.0)}), "div floor");
}

TEST(Algebra, KeepsConstantsThatAreThereToRound) {
  Model m;
  EXPECT_EQ(m.optimized({m.input({9}) + 12582912.0 - 12582912.0}), "add add");
}

TEST(Algebra, KeepsIntegerDivision) {
  Model m;
  EXPECT_EQ(m.optimized({m.input(Tensor::of_integers({2}, {7, -9})) / 2.0 * 2.0}), "div mul");
}

TEST(Algebra, SelectsWithoutANegation) {
  Model m;
  const Value a = m.input({9}), b = m.input({9});
  EXPECT_EQ(m.optimized({select(call(Op::bit_not, map(Op::less, {a, b})), a, b)}), "less select");
}

}  // namespace
}  // namespace outpace
