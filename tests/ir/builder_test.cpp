#include "ir/builder.h"

#include "base/helpers.h"

namespace outpace::basic_testing {
namespace {

class BuilderTest : public ::testing::Test {
 protected:
  Value floats(Shape shape) { return builder.input("x", DType::f32, std::move(shape)); }
  Value integers(Shape shape) { return builder.input("i", DType::i64, std::move(shape)); }

  Builder builder;
};

#define EXPECT_INVALID(expression, words) \
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, words, [&] { return expression; }))

TEST_F(BuilderTest, EqualNodesAreOneAndShareTheirOrigins) {
  const Value x = floats({2, 2, 2});
  builder.set_origins({builder.add_origin({"first", "Add"})});
  const Value first = x + x;
  builder.set_origins({builder.add_origin({"second", "Add"})});
  EXPECT_EQ(x + x, first);
  EXPECT_EQ(first.node().origins, (std::vector<int>{0, 1}));
  EXPECT_NE(x * x, first);
  EXPECT_NE(permute(x, {0, 2, 1}), permute(x, {1, 0, 2}));
  EXPECT_NE(floats({2, 2, 2}), x);
}

TEST_F(BuilderTest, SmallConstantsMergeByContentAndLargeOnesByIdentity) {
  EXPECT_EQ(builder.scalar(DType::f32, 2), builder.scalar(DType::f32, 2));
  EXPECT_NE(builder.scalar(DType::f32, 0), builder.scalar(DType::f32, -0.0));
  EXPECT_NE(builder.scalar(DType::f32, 0), builder.scalar(DType::i32, 0));
  const Tensor large = Tensor::zeros(DType::f32, {2000}).known_as(hash_bytes("a weight"));
  EXPECT_EQ(builder.constant(large), builder.constant(large));
  EXPECT_NE(builder.constant(large), builder.constant(large.reshaped({2, 1000})));
  EXPECT_NE(builder.constant(large), builder.constant(Tensor::zeros(DType::f32, {2000})));
}

TEST_F(BuilderTest, ViewsThatChangeNothingAddNothing) {
  const Value x = floats({2, 3});
  for (const Value& same :
       {reshape(x, {2, 3}), permute(x, {0, 1}), broadcast(x, {2, 3}), slice_axis(x, 1, 0, 3),
        pad(x, {0, 0}, {0, 0}, builder.scalar(DType::f32, 0)), concat({x}, 0), cast(x, DType::f32)}) {
    EXPECT_EQ(same, x);
  }
  EXPECT_NE(slice(x, {0, 2}, {1, -1}, {2, 3}), x);
}

TEST_F(BuilderTest, FinishDropsDeadNodesAndPrints) {
  const Value x = floats({2, 3});
  integers({});
  map(Op::exp, {x});
  builder.output("y", reduce(Op::max, x * 0.5, {1}));
  const Graph graph = builder.finish();
  verify(graph);
  EXPECT_EQ(to_text(graph), R"(%0: float32[2x3] = input "x"
%1: int64[scalar] = input "i"
%2: float32[scalar] = constant [0.5]
%3: float32[1x1] = reshape %2
%4: float32[2x3] = broadcast %3
%5: float32[2x3] = mul %0 %4
%6: float32[2x1] = reduce %5 max axes=[1]
output "y" = %6
)");
}

TEST_F(BuilderTest, ConsumersAreListedOnce) {
  const Value x = floats({2});
  builder.output("y", x * x + x);
  EXPECT_EQ(consumers_of(builder.finish()), (std::vector<std::vector<NodeId>>{{1, 2}, {2}, {}}));
}

TEST_F(BuilderTest, MatmulFollowsNumpy) {
  EXPECT_EQ(matmul(floats({4}), floats({4})).shape(), Shape{});
  EXPECT_EQ(matmul(floats({2, 3, 4}), floats({4})).shape(), (Shape{2, 3}));
  EXPECT_EQ(matmul(floats({4}), floats({2, 4, 5})).shape(), (Shape{2, 5}));
  EXPECT_EQ(matmul(floats({7, 1, 3, 4}), floats({2, 4, 5})).shape(), (Shape{7, 2, 3, 5}));
}

TEST_F(BuilderTest, AnUnbatchedRightOperandGivesOneFlatProduct) {
  const Value product = matmul(floats({2, 3, 4}), floats({1, 1, 4, 5}));
  EXPECT_EQ(product.shape(), (Shape{1, 2, 3, 5}));
  EXPECT_EQ(product.input(0).kind(), Kind::matmul);
  EXPECT_EQ(product.input(0).shape(), (Shape{6, 5}));
}

TEST_F(BuilderTest, ZeroExtentsAreLegal) {
  const Value empty = floats({0, 3});
  EXPECT_EQ((empty + floats({1, 1})).shape(), (Shape{0, 3}));
  EXPECT_EQ(slice_axis(floats({2, 3}), 0, 2, 0).shape(), (Shape{0, 3}));
  EXPECT_EQ(take(empty, integers({0}), 0).shape(), (Shape{0, 3}));
  EXPECT_EQ(matmul(floats({2, 0}), empty).shape(), (Shape{2, 3}));
  EXPECT_EQ(conv(floats({0, 1, 5}), floats({2, 1, 3}), {{1}, {1}, {0}, {0}}).shape(), (Shape{0, 2, 3}));
}

TEST_F(BuilderTest, RejectsWrongTypes) {
  const Value x = floats({2});
  EXPECT_INVALID(x + integers({2}), "invalid add of float32[2], int64[2]: the operands must be of one type");
  EXPECT_INVALID(map(Op::exp, {integers({2})}), "not defined");
  EXPECT_INVALID(map(Op::bit_and, {x, x}), "not defined");
  EXPECT_INVALID(map(Op::add, {x}), "number of operands");
  EXPECT_INVALID(select(x, x, x), "boolean");
  EXPECT_INVALID(take(x, x, 0), "integers");
  EXPECT_INVALID(softmax(integers({2}), 0), "floats");
}

TEST_F(BuilderTest, RejectsWrongShapesAndAxes) {
  const Value x = floats({2, 3});
  const Value zero = builder.scalar(DType::f32, 0);
  EXPECT_INVALID(x + floats({2}), "2x3 and 2 do not broadcast");
  EXPECT_INVALID(reshape(x, {7}), "element counts");
  EXPECT_INVALID(broadcast(x, {3}), "ranks");
  EXPECT_INVALID(permute(x, {1, 1}), "repeat");
  EXPECT_INVALID(reduce(Op::add, x, {2}), "out of range");
  EXPECT_INVALID(slice_axis(x, 1, 2, 2), "outside");
  EXPECT_INVALID(slice(x, {0, 0}, {1, INT64_MAX}, {2, 3}), "outside");
  EXPECT_INVALID(pad(x, {0, -1}, {0, 0}, zero), "negative");
  EXPECT_INVALID(pad(x, {0, INT64_MAX}, {0, INT64_MAX}, zero), "huge");
  EXPECT_INVALID(concat({x, floats({2, 4})}, 0), "another axis");
  EXPECT_INVALID(concat({}, 0), "needs an operand");
  EXPECT_INVALID(take(x, integers({1}), 2), "no axis 2");
  EXPECT_INVALID(take(floats({0}), integers({1}), 0), "outside");
  EXPECT_INVALID(matmul(x, x), "inner extents");
  EXPECT_INVALID(window(x, {{9}, {1}, {1}}), "larger than");
  EXPECT_INVALID(window(x, {{2}, {0}, {1}}), "positive");
  EXPECT_INVALID(conv(floats({1, 4, 5}), floats({2, 3, 1}), {{1}, {1}, {0}, {0}}), "number of channels");
  EXPECT_INVALID(conv(floats({1, 4, 5}), floats({2, 4, 1}), {{1}, {1}, {0}, {0}, 0}), "groups");
  EXPECT_INVALID(attention(floats({1, 1, 2, 4}), floats({1, 1, 3, 4}), floats({1, 1, 2, 4}), {}, {1}),
                 "values");
}

TEST_F(BuilderTest, VerifyNamesTheBrokenNode) {
  builder.output("y", -floats({2}));
  const auto rejects = [&](void (*damage)(Graph&), std::string_view words) {
    Graph graph = builder.finish();
    damage(graph);
    return fails_with(ErrorKind::internal, words, [&] { verify(graph); });
  };
  EXPECT_TRUE(rejects([](Graph& graph) { graph.nodes[1].shape = {3}; }, "node %1 (map): it is float32[3]"));
  EXPECT_TRUE(rejects([](Graph& graph) { graph.nodes[1].inputs = {1}; }, "before it"));
  EXPECT_TRUE(rejects([](Graph& graph) { graph.nodes[1].attributes = Concat{0}; }, "attributes"));
  EXPECT_TRUE(rejects([](Graph& graph) { graph.nodes[1].origins = {0}; }, "origins"));
  EXPECT_TRUE(rejects([](Graph& graph) { graph.inputs.clear(); }, "input ports"));
  EXPECT_TRUE(rejects([](Graph& graph) { graph.outputs[0].node = 2; }, "outputs"));
}

}  // namespace
}  // namespace outpace::basic_testing
