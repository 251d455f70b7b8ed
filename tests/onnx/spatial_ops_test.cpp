#include "onnx/harness.h"

namespace outpace::onnx {
namespace {

Tensor samples(const Numbers& values) { return reals({1, 1, std::ssize(values)}, values); }

TEST(OnnxSpatialOps, SamePaddingPutsTheOddElementOnTheNamedSide) {
  const auto convolved = [](const std::string& mode) {
    return OneNode{"Conv", {samples({1, 2, 3}), samples({1, 10})}, {{"auto_pad", mode}}}.result();
  };
  EXPECT_TRUE(holds(convolved("SAME_UPPER"), {1, 1, 3}, {21, 32, 3}));
  EXPECT_TRUE(holds(convolved("SAME_LOWER"), {1, 1, 3}, {10, 21, 32}));
  EXPECT_TRUE(holds(convolved("VALID"), {1, 1, 2}, {21, 32}));
}

TEST(OnnxSpatialOps, ConvTransposeMatchesItsDefinition) {
  std::mt19937 random(3);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t groups = between(1, 2);
    const int64_t size = between(1, 5);
    const int64_t taps = between(1, 5);
    const int64_t stride = between(1, 3);
    const int64_t dilation = between(1, 3);
    const int64_t extra = between(0, std::max(stride, dilation) - 1);
    const Shape pads = {between(0, 5), between(0, 5)};
    const int64_t length = (size - 1) * stride + (taps - 1) * dilation + 1 + extra - pads[0] - pads[1];
    if (length <= 0) continue;
    const Tensor x = random_reals({1, 2 * groups, size}, random);
    const Tensor weights = random_reals({2 * groups, 3, taps}, random);

    Numbers expected(3 * groups * length, 0);
    for (int64_t index = 0; index < weights.size(); ++index) {
      const int64_t channel = index / (3 * taps);
      const int64_t filter = channel / 2 * 3 + index / taps % 3;
      for (int64_t from = 0; from < size; ++from) {
        const int64_t to = from * stride + index % taps * dilation - pads[0];
        if (to >= 0 && to < length)
          expected[filter * length + to] += x.real_at(channel * size + from) * weights.real_at(index);
      }
    }
    const AttributeMap attributes = {{"group", groups},
                                     {"strides", Shape{stride}},
                                     {"dilations", Shape{dilation}},
                                     {"output_padding", Shape{extra}},
                                     {"pads", pads}};
    ASSERT_TRUE(
        holds(OneNode{"ConvTranspose", {x, weights}, attributes}.result(), {1, 3 * groups, length}, expected))
        << "trial " << trial;
  }
}

TEST(OnnxSpatialOps, MaxPoolNeverPicksItsPadding) {
  const std::vector<Tensor> results = OneNode{"MaxPool",
                                              {reals({1, 2, 2}, {-1, -2, -4, -3})},
                                              {{"kernel_shape", Shape{2}}, {"pads", Shape{1, 1}}},
                                              21,
                                              2}
                                          .results();
  EXPECT_TRUE(holds(results[0], {1, 2, 3}, {-1, -1, -2, -4, -3, -3}));
  EXPECT_TRUE(holds(results[1], {1, 2, 3}, {0, 0, 1, 2, 3, 3}));
}

TEST(OnnxSpatialOps, AveragesCountDeclaredPaddingOnlyIfTold) {
  OneNode node = {
      "AveragePool",
      {samples({6, 6, 6, 6})},
      {{"kernel_shape", Shape{3}}, {"strides", Shape{2}}, {"pads", Shape{1, 1}}, {"ceil_mode", int64_t{1}}}};
  EXPECT_TRUE(holds(node.result(), {1, 1, 3}, {6, 6, 6}));
  node.attributes["count_include_pad"] = int64_t{1};
  EXPECT_TRUE(holds(node.result(), {1, 1, 3}, {4, 6, 3}));
}

TEST(OnnxSpatialOps, CeilModeDropsAWindowThatStartsInThePadding) {
  const OneNode node = {"MaxPool",
                        {samples({1, 2})},
                        {{"kernel_shape", Shape{1}}, {"strides", Shape{2}}, {"ceil_mode", int64_t{1}}}};
  EXPECT_TRUE(holds(node.result(), {1, 1, 1}, {1}));
}

Tensor resized(const Numbers& values, int64_t size, const std::string& mode, const std::string& coordinates,
               AttributeMap more = {}) {
  more["mode"] = mode;
  more["coordinate_transformation_mode"] = coordinates;
  return OneNode{
      "Resize", {reals({std::ssize(values)}, values), std::nullopt, std::nullopt, integers({size})}, more}
      .result();
}

TEST(OnnxSpatialOps, ResizeTellsItsModesApart) {
  EXPECT_TRUE(holds(resized({0, 12}, 4, "linear", "half_pixel"), {4}, {0, 3, 9, 12}));
  EXPECT_TRUE(holds(resized({0, 12}, 4, "linear", "align_corners"), {4}, {0, 4, 8, 12}));
  EXPECT_TRUE(holds(resized({0, 12}, 4, "linear", "asymmetric"), {4}, {0, 6, 12, 12}));
  EXPECT_TRUE(holds(resized({0, 12}, 1, "linear", "pytorch_half_pixel"), {1}, {0}));
  EXPECT_TRUE(holds(resized({0, 32}, 4, "cubic", "asymmetric"), {4}, {0, 16, 32, 35}));
  EXPECT_TRUE(
      holds(resized({0, 0, 8, 8}, 2, "linear", "half_pixel", {{"antialias", int64_t{1}}}), {2}, {1, 7}));
  EXPECT_TRUE(holds(resized({0, 1, 2, 3}, 2, "nearest", "half_pixel"), {2}, {0, 2}));
  EXPECT_TRUE(holds(
      resized({0, 1, 2, 3}, 2, "nearest", "half_pixel", {{"nearest_mode", std::string("round_prefer_ceil")}}),
      {2}, {1, 3}));
}

TEST(OnnxSpatialOps, AnInexactScaleMeansTheDecimalItStandsFor) {
  const OneNode node = {"Resize",
                        {counting({10}), std::nullopt, reals({1}, {0.6})},
                        {{"coordinate_transformation_mode", std::string("asymmetric")},
                         {"nearest_mode", std::string("floor")}}};
  EXPECT_TRUE(holds(node.result(), {6}, {0, 1, 3, 5, 6, 8}));
}

TEST(OnnxSpatialOps, GridSamplePadsInEachWay) {
  const auto sampled = [](const std::string& padding) {
    const Tensor grid = reals({1, 1, 3, 2}, {-1.5, 0, 0.5, 0, 3, 0});
    return OneNode{"GridSample",
                   {reals({1, 1, 1, 3}, {2, 4, 8}), grid},
                   {{"padding_mode", padding}, {"align_corners", int64_t{1}}},
                   21,
                   1,
                   2}
        .result();
  };
  EXPECT_TRUE(holds(sampled("zeros"), {1, 1, 1, 3}, {1, 6, 0}));
  EXPECT_TRUE(holds(sampled("border"), {1, 1, 1, 3}, {2, 6, 8}));
  EXPECT_TRUE(holds(sampled("reflection"), {1, 1, 1, 3}, {3, 6, 2}));
}

TEST(OnnxSpatialOps, RoiAlignAveragesWithinEachBinOfTheNamedImage) {
  const OneNode node = {"RoiAlign",
                        {counting({2, 1, 4, 4}), reals({1, 4}, {0, 1, 4, 3}), integers({1})},
                        {{"output_width", int64_t{2}}, {"sampling_ratio", int64_t{2}}},
                        21,
                        1,
                        3};
  EXPECT_TRUE(holds(node.result(), {1, 1, 1, 2}, {22.5, 24.5}));
}

TEST(OnnxSpatialOps, DeformConvMovesEachTap) {
  const Tensor offsets = reals({1, 4, 1, 1}, {0, 0.5, -0.5, 0});
  EXPECT_TRUE(holds(
      OneNode{"DeformConv", {reals({1, 1, 1, 2}, {2, 4}), reals({1, 1, 1, 2}, {1, 10}), offsets}}.result(),
      {1, 1, 1, 1}, {23}));
}

TEST(OnnxSpatialOps, Col2ImSumsOverlappingBlocks) {
  EXPECT_TRUE(
      holds(OneNode{"Col2Im", {reals({1, 2, 2}, {1, 2, 10, 20}), integers({3}), integers({2})}}.result(),
            {1, 1, 3}, {1, 12, 20}));
}

}  // namespace
}  // namespace outpace::onnx
