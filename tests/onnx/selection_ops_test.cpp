#include "onnx/harness.h"

namespace outpace::onnx {
namespace {

// With constant inputs, so that no size has to be read back.
std::vector<Tensor> folded(const std::string& op_type, const std::vector<std::optional<Tensor>>& inputs,
                           const AttributeMap& attributes = {}, int outputs = 1) {
  return OneNode{op_type, inputs, attributes, 21, outputs, 0}.results();
}

int64_t nodes_of_kind(const OneNode& node, Kind kind) {
  return std::ranges::count(import_model(node.source(), {}).nodes, kind, &Node::kind);
}

TEST(SelectionOps, TopKTakesAnyCountAlongAnyAxis) {
  const auto results =
      OneNode{"TopK", {counting({100, 2}), integers({40})}, {{"axis", int64_t{0}}}, 21, 2}.results();
  Numbers values, positions;
  for (int place = 0; place < 80; ++place) {
    const int position = 99 - place / 2;
    positions.push_back(position);
    values.push_back(2 * position + place % 2);
  }
  EXPECT_TRUE(holds(results[0], {40, 2}, values));
  EXPECT_TRUE(holds(results[1], {40, 2}, positions));
}

TEST(SelectionOps, NonZeroAndCompressKeepTheOrder) {
  EXPECT_TRUE(
      holds(folded("NonZero", {reals({2, 3}, {0, NAN, -0.0, 0.5, 0, -1})})[0], {2, 3}, {0, 1, 1, 1, 0, 2}));
  EXPECT_TRUE(holds(folded("NonZero", {reals({2, 0}, {})})[0], {2, 0}, {}));
  const Tensor condition = Tensor::of(DType::boolean, {4}, {1, 0, 1, 1});
  EXPECT_TRUE(holds(folded("Compress", {counting({2, 3}), condition})[0], {3}, {0, 2, 3}));
}

TEST(SelectionOps, UniqueComparesWholeSlices) {
  const Tensor x = reals({4, 3}, {2, 1, 5, 2, 1, 0, 2, 1, 5, 1, 9, 9});
  const auto sorted = folded("Unique", {x}, {{"axis", int64_t{0}}}, 4);
  EXPECT_TRUE(holds(sorted[0], {3, 3}, {1, 9, 9, 2, 1, 0, 2, 1, 5}));
  EXPECT_TRUE(holds(sorted[1], {3}, {3, 1, 0}));
  EXPECT_TRUE(holds(sorted[2], {4}, {2, 1, 2, 0}));
  EXPECT_TRUE(holds(sorted[3], {3}, {1, 1, 2}));
  const auto as_met = folded("Unique", {reals({5}, {3, NAN, 1, 3, NAN})}, {{"sorted", int64_t{0}}}, 4);
  EXPECT_TRUE(holds(as_met[0], {3}, {3, NAN, 1}));
  EXPECT_TRUE(holds(as_met[2], {5}, {0, 1, 2, 0, 1}));
  EXPECT_TRUE(holds(as_met[3], {3}, {2, 2, 1}));
}

TEST(SelectionOps, OnlyAKeptBoxSuppresses) {
  const Tensor boxes = reals({1, 4, 4}, {0, 0, 1, 2, 1, 3, 0, 1, 0, 2, 1, 4, 5, 5, 6, 6});
  const Tensor scores = reals({1, 2, 4}, {9, 8, 7, 1, 2, 8, 2, 3});
  const auto selected = [&](int64_t most, double least_score) {
    return folded("NonMaxSuppression",
                  {boxes, scores, integers({most}), reals({}, {0.3}), reals({}, {least_score})})[0];
  };
  EXPECT_TRUE(holds(selected(9, 1), {4, 3}, {0, 0, 0, 0, 0, 2, 0, 1, 1, 0, 1, 3}));
  EXPECT_TRUE(holds(selected(1, 0), {2, 3}, {0, 0, 0, 0, 1, 1}));
  EXPECT_TRUE(holds(selected(9, 9), {0, 3}, {}));
}

TEST(ScatterOps, AnAssignmentToASliceNeedsNoIndices) {
  const Tensor tuples = Tensor::of_integers({2, 1, 2}, {0, 1, 1, -2});
  const OneNode node{"ScatterND", {counting({2, 3}), tuples, reals({2, 1}, {8, 9})}};
  EXPECT_TRUE(holds(node.result(), {2, 3}, {0, 8, 2, 3, 9, 5}));
  EXPECT_EQ(nodes_of_kind(node, Kind::scatter) + nodes_of_kind(node, Kind::gather), 0);
}

TEST(ScatterOps, AnIndexOutOfRangeIsSkippedOrIfKnownRejected) {
  OneNode node{"ScatterElements",
               {counting({2, 2}), Tensor::of_integers({2, 1}, {2, -1}), reals({2, 1}, {8, 9})},
               {{"axis", int64_t{1}}}};
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"out of range"}, [&] { node.result(); }));
  node.variable_inputs = 2;
  EXPECT_TRUE(holds(node.result(), {2, 2}, {0, 1, 2, 9}));
}

TEST(ScatterOps, MaxUnpoolPadsToItsOutputShape) {
  const OneNode node{"MaxUnpool",
                     {reals({1, 1, 2}, {5, 6}), Tensor::of_integers({1, 1, 2}, {1, 2}), integers({1, 1, 5})},
                     {{"kernel_shape", Shape{2}}, {"strides", Shape{2}}},
                     22,
                     1,
                     2};
  EXPECT_TRUE(holds(node.result(), {1, 1, 5}, {0, 5, 6, 0, 0}));
}

}  // namespace
}  // namespace outpace::onnx
