#include <cmath>
#include <numeric>
#include "passes/fixture.h"

namespace outpace {
namespace {

const Conv kValid{{1, 1}, {1, 1}, {0, 0}, {0, 0}};

Value pixel_shuffle(Value x) {
  const int64_t batch = x.extent(0), channels = x.extent(1) / 4, height = x.extent(2), width = x.extent(3);
  return reshape(permute(reshape(x, {batch, channels, 2, 2, height, width}), {0, 1, 4, 2, 5, 3}),
                 {batch, channels, 2 * height, 2 * width});
}

bool orders_filters(const Model& m) {
  return std::ranges::count(m.notes, "order-shuffled-filters", &RewriteNote::rule) > 0;
}

TEST(Shuffles, OrderTheFiltersThroughABiasAndAnActivation) {
  for (const int64_t batch : {1, 2}) {
    Model m;
    const Value y = m.biased(m.convolve(m.input({batch, 5, 3, 4}), 32));
    m.optimized({pixel_shuffle(relu(y) + minimum(y, 0) * m.weights({32, 1, 1}))});
    EXPECT_TRUE(orders_filters(m));
    EXPECT_EQ(m.count(Kind::conv), 1);
    EXPECT_EQ(m.count(Kind::permute), 1);
  }
}

TEST(Shuffles, LeaveAConvolutionThatOthersRead) {
  Model m;
  const Value y = m.convolve(m.input({1, 5, 3, 4}), 32);
  m.optimized({y, pixel_shuffle(m.biased(y))});
  EXPECT_FALSE(orders_filters(m));
}

TEST(Weights, TakeABatchNormThroughABias) {
  Model m;
  EXPECT_EQ(m.optimized({m.batch_norm(m.biased(m.convolve(m.input({2, 3, 5, 5}), 4, 3)))}), "conv add");
}

TEST(Weights, TakeAScaleThroughTheReshapesOfAProduct) {
  Model m;
  EXPECT_EQ(m.optimized({m.linear(m.input({2, 3, 4}), 5) * m.weights({5})}), "reshape matmul add reshape");
}

TEST(Weights, SharedOnesAreScaledApart) {
  Model m;
  const Value shared = m.weights({3, 3, 1, 1});
  const Value first = relu(m.batch_norm(conv(m.input({1, 3, 4, 4}), shared, kValid)));
  EXPECT_EQ(m.optimized({m.batch_norm(conv(first, shared, kValid))}), "conv add max conv add");
}

TEST(Weights, StayWhenTheRawResultIsTapped) {
  Model m;
  const Value raw = m.biased(m.convolve(m.input({1, 3, 4, 4}), 4));
  EXPECT_EQ(m.optimized({raw, m.batch_norm(raw)}), "conv add mul add");
  EXPECT_EQ(m.why_declined("scale-into-weights"), "the unscaled result is used elsewhere");
}

TEST(Weights, TakeNoScaleThatVariesOverPixels) {
  Model m;
  EXPECT_EQ(m.optimized({m.convolve(m.input({1, 3, 4, 4}), 4) * m.weights({4})}), "conv mul");
}

TEST(Weights, TakeNoInfiniteScale) {
  Model m;
  EXPECT_EQ(m.optimized({m.convolve(m.input({1, 3, 4, 4}), 4) * kInfinity}), "conv mul");
}

TEST(Convolution, TakesAZeroPadInEitherLayout) {
  Model m;
  const Value x = to_nchw(padded(m.input({1, 5, 6, 3}), {0, 1, 2, 0}, {0, 0, 3, 0}));
  EXPECT_EQ(m.optimized({m.convolve(x, 4, 3)}), "permute conv");
  EXPECT_EQ(m.first(Kind::conv).as<Conv>(), (Conv{{1, 1}, {1, 1}, {2, 3}, {1, 4}}));
}

TEST(Convolution, LeavesOtherFillsAndChannelPads) {
  Model m;
  const Value x = m.input({1, 3, 4, 4});
  const Value ones = m.convolve(padded(x, {0, 0, 1, 1}, {0, 0, 1, 1}, 1), 4, 3);
  EXPECT_EQ(m.optimized({ones, m.convolve(padded(x, {0, 1, 1, 1}, {0, 0, 0, 0}), 4, 3)}),
            "pad conv pad conv");
  EXPECT_EQ(m.why_declined("pad-into-conv"), "the padding is not with zeros");
}

TEST(Convolution, SpaceToBatchBecomesADilation) {
  for (const int64_t batch : {1, 2}) {
    Model m;
    Value x = padded(to_nhwc(m.input({batch, 3, 7, 8})), {0, 2, 2, 0}, {0, 3, 2, 0});
    x = reshape(permute(reshape(x, {batch, 6, 2, 6, 2, 3}), {2, 4, 0, 1, 3, 5}), {4 * batch, 6, 6, 3});
    x = to_nhwc(m.biased(conv(to_nchw(x), m.weights({5, 3, 3, 3}), kValid)));
    x = reshape(permute(reshape(x, {2, 2, batch, 4, 4, 5}), {2, 3, 0, 4, 1, 5}), {batch, 8, 8, 5});
    EXPECT_EQ(m.optimized({m.batch_norm(to_nchw(slice_axis(x, 1, 0, 7)))}), "conv add");
    EXPECT_EQ(m.first(Kind::conv).as<Conv>(), (Conv{{1, 1}, {2, 2}, {2, 2}, {2, 2}}));
  }
}

TEST(Convolution, TilesInTheBatchAreNotPhases) {
  Model m;
  const Value tiles = permute(reshape(m.input({1, 3, 8, 8}), {3, 2, 4, 2, 4}), {1, 3, 0, 2, 4});
  m.optimized({m.convolve(reshape(tiles, {4, 3, 4, 4}), 5, 3)});
  EXPECT_EQ(m.first(Kind::conv).as<Conv>().dilations, (Shape{1, 1}));
}

Value same_size_pool(Op op, Value x, double fill) {
  return pool(op, padded(x, {0, 0, 1, 1}, {0, 0, 1, 1}, fill), 3, 1);
}

TEST(Pooling, FollowsANarrowingConvolutionThatJoinsItsSibling) {
  Model m;
  const Value x = m.input({2, 24, 5, 5}), direct = relu(m.batch_norm(m.convolve(x, 64)));
  const Value pooled = relu(m.batch_norm(m.convolve(same_size_pool(Op::add, x, 0) / 9.0, 8)));
  EXPECT_EQ(m.optimized({direct, pooled}), "conv add max slice slice pad window reduce mul add max reshape");
}

TEST(Pooling, StaysFirstUnlessLinearAndOfTheSameSize) {
  Model m;
  const Value x = m.input({1, 8, 6, 6});
  for (const Value pooled :
       {same_size_pool(Op::max, x, 0), same_size_pool(Op::add, x, 1), pool(Op::add, x, 2, 2)}) {
    m.builder.output("pooled" + std::to_string(pooled.id), m.convolve(pooled, 2));
  }
  m.optimized({});
  EXPECT_EQ(m.count(Kind::conv), 3);
  for (const Port& output : m.result.outputs) EXPECT_EQ(m.result[output.node].kind, Kind::conv);
}

TEST(Siblings, ProductsMergeWithTheirBiases) {
  Model m;
  const Value x = m.input({3, 4});
  EXPECT_EQ(m.optimized({m.linear(x, 8), matmul(x, m.weights({4, 80})), m.linear(x, 8)}),
            "matmul add slice slice slice");
}

TEST(Siblings, ShareAnActivationOfSeveralSteps) {
  Model m;
  const Value x = m.input({1, 3, 4, 4});
  const auto branch = [&](int64_t filters) {
    const Value y = m.biased(m.convolve(x, filters, 3));
    return y * call(Op::sigmoid, y);
  };
  EXPECT_EQ(m.optimized({branch(43), branch(48)}), "conv add sigmoid mul slice slice");
  EXPECT_EQ(m.result[m.result.outputs[0].node].as<Slice>().starts[1], 48);
}

TEST(Siblings, OfFewFiltersMergeUpToWhereTheyDiffer) {
  Model m;
  const Value x = m.input({1, 3, 4, 4});
  const auto head = [&](int64_t filters) { return call(Op::sigmoid, m.biased(m.convolve(x, filters))); };
  EXPECT_EQ(m.optimized({head(1), head(4) * 512.0}), "conv add sigmoid slice slice mul");
}

TEST(Siblings, StayApartIfTheyDifferInActivationOrGeometry) {
  Model m;
  const Value x = m.input({1, 3, 4, 4});
  m.optimized({relu(m.convolve(x, 40)), call(Op::tanh, m.convolve(x, 40)), relu(m.convolve(x, 8, 3))});
  EXPECT_EQ(m.count(Kind::conv), 3);
}

TEST(Siblings, KeepATappedValueUnrectified) {
  Model m;
  const Value x = m.input({1, 3, 4, 4}), tapped = m.convolve(x, 8);
  m.optimized({tapped, relu(m.biased(tapped)), relu(m.convolve(x, 8))});
  EXPECT_EQ(m.count(Kind::conv), 1);
}

struct ThinCase {
  int64_t channels, taps, stride, margin;
  Shape deep_weights;
};

TEST(TensorCores, ThinConvolutionsGetDeepChannels) {
  const ThinCase cases[] = {{3, 7, 2, 3, {4, 32, 3, 3}}, {3, 4, 4, 0, {4, 48, 1, 1}},
                            {1, 5, 1, 0, {4, 8, 5, 5}},  {3, 3, 2, 0, {4, 32, 1, 1}},
                            {4, 2, 3, 1, {4, 16, 1, 1}}, {9, 2, 2, 0, {4, 40, 1, 1}},
                            {2, 4, 3, 1, {4, 32, 1, 1}}};
  for (const auto& [channels, taps, stride, margin, deep_weights] : cases) {
    Model m;
    m.options.tensor_cores = true;
    const Conv geometry{{stride, stride}, {1, 1}, {margin, margin}, {margin, margin}};
    m.optimized({conv(m.input({2, channels, 13, 14}), m.weights({4, channels, taps, taps}), geometry)});
    EXPECT_EQ(m.first(Kind::conv).as<Conv>(), kValid);
    EXPECT_EQ(m.result[m.first(Kind::conv).inputs[1]].shape, deep_weights);
  }
}

TEST(TensorCores, ThinConvolutionsReadNoPixelBeyondTheirWindows) {
  for (const auto& [taps, stride] : {std::pair(7, 2), {3, 2}, {11, 4}, {5, 3}}) {
    Model m;
    m.options.tensor_cores = true;
    std::vector<double> pixels(23UL * 23, 0.5);
    pixels[23 * taps + taps] = NAN;
    pixels[23 * 20 + 4] = kInfinity;
    const Value x = m.input(Tensor::of(DType::f32, {1, 1, 23, 23}, pixels));
    m.optimized({conv(x, m.weights({4, 1, taps, taps}), {{stride, stride}, {1, 1}, {0, 0}, {0, 0}})});
    EXPECT_EQ(m.first(Kind::conv).as<Conv>(), kValid);
  }
}

Shape weights_for_tensor_cores(const Shape& input, const Shape& weights, const Conv& geometry) {
  Model m;
  m.options.tensor_cores = true;
  m.optimized({conv(m.input(input), m.weights(weights), geometry)});
  return m.result[m.first(Kind::conv).inputs[1]].shape;
}

TEST(TensorCores, ThinConvolutionsOfSoundAndVolumesBecomePointwise) {
  EXPECT_EQ(weights_for_tensor_cores({2, 1, 90}, {8, 1, 10}, {{5}, {2}, {3}, {1}}), (Shape{8, 16, 1}));
  EXPECT_EQ(weights_for_tensor_cores({2, 2, 5, 6, 7}, {16, 2, 3, 2, 3},
                                     {{1, 2, 1}, {1, 1, 2}, {1, 0, 2}, {0, 1, 1}}),
            (Shape{16, 40, 1, 1, 1}));
}

TEST(TensorCores, WideWindowsOverSoundAndVolumesBecomeBlocks) {
  EXPECT_EQ(weights_for_tensor_cores({2, 1, 700}, {8, 1, 200}, {{80}, {1}, {3}, {1}}), (Shape{8, 120, 2}));
  EXPECT_EQ(weights_for_tensor_cores({2, 3, 4, 11, 12}, {4, 3, 3, 7, 7},
                                     {{1, 2, 2}, {1, 1, 1}, {1, 3, 3}, {1, 3, 2}}),
            (Shape{4, 32, 3, 3, 3}));
}

Value repeated(Model& m, Value x, int axis, int64_t times) {
  std::vector<double> positions(x.extent(axis) * times);
  for (int64_t i = 0; i < std::ssize(positions); ++i)
    positions[i] = std::floor(i / static_cast<double>(times));
  return take(x, m.builder.constant(Tensor::of(DType::i32, {std::ssize(positions)}, positions)), axis);
}

TEST(Upsampling, AConvolutionReadsTheImageAsItWas) {
  struct Case {
    Shape times, taps, before, after, weights;
  };
  for (const auto& [times, taps, before, after, weights] :
       {Case{{2, 2}, {3, 3}, {1, 1}, {1, 1}, {12, 5, 2, 2}},
        Case{{2, 2}, {5, 3}, {2, 0}, {3, 0}, {12, 5, 3, 2}},
        Case{{1, 3}, {2, 4}, {1, 2}, {0, 4}, {9, 5, 2, 2}},
        Case{{3, 2}, {3, 3}, {1, 1}, {1, 1}, {6, 5, 3, 2}},
        Case{{2, 3}, {3, 3}, {1, 1}, {1, 1}, {3, 5, 3, 3}}}) {
    Model m;
    m.options.tensor_cores = true;
    std::vector<double> pixels(2UL * 5 * 12 * 13);
    std::iota(pixels.begin(), pixels.end(), -700);
    pixels[40] = NAN;
    Value x = m.input(Tensor::of(DType::f32, {2, 5, 12, 13}, pixels));
    for (const int axis : {2, 3}) x = times[axis - 2] > 1 ? repeated(m, x, axis, times[axis - 2]) : x;
    m.optimized({m.biased(conv(x, m.weights({3, 5, taps[0], taps[1]}), {{1, 1}, {1, 1}, before, after}))});
    EXPECT_EQ(m.result[m.first(Kind::conv).inputs[1]].shape, weights);
  }
}

TEST(TensorCores, LeaveDeepAndGroupedConvolutions) {
  Model m;
  m.options.tensor_cores = true;
  const Value depthwise =
      conv(m.input({1, 3, 5, 5}), m.weights({3, 1, 3, 3}), {{1, 1}, {1, 1}, {0, 0}, {0, 0}, 3});
  EXPECT_EQ(m.optimized({depthwise, m.convolve(m.input({1, 5, 4, 4}), 4, 3)}), "conv conv");
}

}  // namespace
}  // namespace outpace
