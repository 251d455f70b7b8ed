#include <cmath>

#include "reference/folding.h"

namespace outpace::basic_testing {
namespace {

TEST_F(ReferenceTest, MapsBroadcastEitherOperand) {
  const Value column = floats({2, 1}, {10, 20});
  const Value row = floats({3}, {1, 2, 3});
  EXPECT_EQ(values_of(column - row), (Reals{9, 8, 7, 19, 18, 17}));
  EXPECT_EQ(values_of(row - column), (Reals{-9, -8, -7, -19, -18, -17}));
  EXPECT_EQ(values_of(broadcast(column, {2, 2}) / 2), (Reals{5, 5, 10, 10}));
  EXPECT_EQ(values_of(cast(broadcast(column, {2, 2}), DType::i8)), (Reals{10, 10, 20, 20}));
  EXPECT_EQ(values_of(select(map(Op::less, {row * 10, column}), row, column)),
            (Reals{10, 10, 10, 1, 20, 20}));
}

TEST_F(ReferenceTest, Views) {
  const Value x = count_up({2, 3});
  EXPECT_EQ(values_of(permute(x, {1, 0})), (Reals{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(values_of(slice(x, {1, 2}, {INT64_MIN, -2}, {1, 2})), (Reals{5, 3}));
  EXPECT_EQ(values_of(pad(x, {1, 0}, {0, 1}, floats({}, {9}))), (Reals{9, 9, 9, 9, 0, 1, 2, 9, 3, 4, 5, 9}));
  EXPECT_EQ(values_of(concat({x, count_up({2, 0}), count_up({2, 1})}, 1)), (Reals{0, 1, 2, 0, 3, 4, 5, 1}));
  EXPECT_EQ(values_of(window(count_up({7}), {{2}, {2}, {3}})), (Reals{0, 3, 2, 5}));
  EXPECT_EQ(values_of(window(x, {{2, 2}, {1, 1}, {1, 1}})), (Reals{0, 1, 3, 4, 1, 2, 4, 5}));
}

TEST_F(ReferenceTest, GatherWrapsThenClamps) {
  const Value x = count_up({2, 3});
  EXPECT_EQ(values_of(take(x, indices({2, 2}, {-1, 0, 99, -99}), 1)), (Reals{2, 0, 2, 0, 5, 3, 5, 3}));
  EXPECT_EQ(values_of(take(x, indices({}, {1}), 0)), (Reals{3, 4, 5}));
  EXPECT_EQ(values_of(gather(x, {indices({2}, {1, 0}), indices({2}, {2, 1})}, {-1, -1}, {2})), (Reals{5, 1}));
  EXPECT_EQ(values_of(gather(x, {}, {0, 0}, {2})), (Reals{0, 4}));
}

TEST_F(ReferenceTest, Reductions) {
  const Value x = count_up({2, 2, 2});
  EXPECT_EQ(values_of(reduce(Op::add, x, {0, 2})), (Reals{10, 18}));
  EXPECT_EQ(values_of(reduce(Op::mul, cast(x, DType::i32), {1})), (Reals{0, 3, 24, 35}));
  EXPECT_EQ(values_of(reduce(Op::min, cast(x, DType::boolean), {1, 2})), (Reals{0, 1}));
  EXPECT_EQ(values_of(reduce(Op::add, floats({3}, {1e8, 1, -1e8}), {0})), Reals{1});
  EXPECT_EQ(values_of(mean(broadcast(builder.scalar(DType::f16, 3), {70000}), {0})), Reals{3});
}

TEST_F(ReferenceTest, EmptyOperandsGiveIdentities) {
  const Value empty = count_up({2, 0});
  EXPECT_EQ(values_of(reduce(Op::max, empty, {1})), (Reals{-INFINITY, -INFINITY}));
  EXPECT_EQ(values_of(matmul(empty, count_up({0, 1}))), (Reals{0, 0}));
  EXPECT_EQ(values_of(pad(empty, {0, 1}, {0, 0}, floats({}, {7}))), (Reals{7, 7}));
  EXPECT_EQ(values_of(conv(count_up({1, 0, 2}), count_up({1, 0, 1}), {{1}, {1}, {0}, {0}})), (Reals{0, 0}));
  const Value no_keys = count_up({1, 1, 0, 2});
  EXPECT_EQ(values_of(attention(count_up({1, 1, 1, 2}), no_keys, no_keys, {}, {1})), (Reals{0, 0}));
}

TEST_F(ReferenceTest, SoftmaxAndNorm) {
  EXPECT_EQ(values_of(softmax(floats({2, 2}, {5, -INFINITY, 5, 0}), 0)), (Reals{0.5, 0, 0.5, 1}));
  EXPECT_EQ(values_of(norm(floats({2}, {1, 7}), {{0}, 7})), (Reals{-0.75, 0.75}));
  EXPECT_EQ(values_of(norm(floats({2}, {1, 7}), {{0}, 39, false})), (Reals{0.125, 0.875}));
}

TEST_F(ReferenceTest, EvaluatesAGraphAndChecksItsInputs) {
  const Value x = builder.input("x", DType::f32, {2});
  const Value doubled = x * 2;
  builder.output("doubled", doubled);
  builder.output("sum", doubled + x);
  builder.output("same", x);
  const Graph graph = builder.finish();
  const std::vector<Tensor> outputs = evaluate(graph, {Tensor::of(DType::f32, {2}, {1, 2})});
  EXPECT_EQ(reals_of(outputs[0]), (Reals{2, 4}));
  EXPECT_EQ(reals_of(outputs[1]), (Reals{3, 6}));
  EXPECT_EQ(reals_of(outputs[2]), (Reals{1, 2}));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "takes 1 inputs", [&] { evaluate(graph, {}); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "'x' must be float32[2]",
                         [&] { evaluate(graph, {counting(DType::f32, {3})}); }));
}

TEST_F(ReferenceTest, FoldsOnlyConstantsAndOnlyOnce) {
  const Value constant = count_up({3}) + 1;
  const Value variable = constant + builder.input("x", DType::f32, {3});
  EXPECT_FALSE(folding.fold(variable).has_value());
  const Tensor first = tensor_of(constant);
  EXPECT_EQ(tensor_of(constant).bytes(), first.bytes());
}

TEST_F(ReferenceTest, FoldsChainsOfAnyDepth) {
  Value value = floats({}, {1});
  for (int depth = 0; depth < 100000; ++depth) value = -value;
  EXPECT_EQ(values_of(value), Reals{1});
}

}  // namespace
}  // namespace outpace::basic_testing
