#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "cpu/harness.h"

namespace outpace::cpu {
namespace {

// A value that passes through the arena.
Value stored(Value x) { return norm(x, {{x.rank() - 1}, 1.0, false}); }

Value random_link(Case& test, Value y, int channel_axis) {
  Shape channels(y.rank(), 1);
  channels[channel_axis] = y.extent(channel_axis);
  const Op op = test.any_of({Op::add, Op::add, Op::mul, Op::sub, Op::min, Op::max});
  switch (test.between(0, 10)) {
    case 0: return map(op, {y, test.constant(channels)});
    case 1: return map(op, {y, test.input(channels)});
    case 2: {
      // An operand in the result's own layout, as a residual connection has.
      Shape shape = y.shape();
      Axes order = {0, y.rank() - 1};
      for (int axis = 1; axis + 1 < y.rank(); ++axis) order.push_back(axis);

      if (channel_axis != 1 || y.rank() == 2) return map(op, {y, test.input(shape)});
      std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
      return map(op, {y, permute(test.input(shape), order)});
    }
    case 3: return maximum(y, 0);
    case 4: return minimum(maximum(y, -0.5), 2);
    case 5: return y / 3.0 + 0.25;
    case 6: return map(test.any_of({Op::gelu, Op::gelu_tanh, Op::sigmoid, Op::tanh, Op::abs, Op::neg}), {y});
    case 7: return y * map(Op::sigmoid, {y});
    case 8: return y * minimum(maximum(y * 0.25 + 0.5, 0), 1);
    case 9: return select(map(Op::less, {y, test.scalar(0)}), y * test.constant(channels), y);
    default: return y + test.constant(channels);
  }
}

Value with_random_epilogue(Case& test, Value y, int channel_axis) {
  for (int64_t links = test.between(0, 3); links > 0; --links) y = random_link(test, y, channel_axis);
  return y;
}

Value to_channels_last(Value x) {
  Axes order = {0};
  for (int axis = 2; axis < x.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  return permute(x, order);
}

Value random_conv(Case& test, Value x) {
  Conv attributes;
  const int64_t channels = x.extent(1);
  attributes.groups = test.one_in(2) ? 1 : test.any_of<int64_t>({2, 4, channels});
  if (channels % attributes.groups != 0) attributes.groups = 1;
  const int64_t filters =
      attributes.groups == channels ? test.any_of({1, 1, 1, 2}) : test.any_of({1, 3, 8, 16, 20, 48});
  Shape weights = {filters * attributes.groups, channels / attributes.groups};
  const bool pointwise = test.one_in(4);
  for (int axis = 2; axis < x.rank(); ++axis) {
    weights.push_back(pointwise ? 1 : test.any_of({1, 2, 3, 3, 5}));
    attributes.strides.push_back(test.any_of({1, 1, 2, 3}));
    attributes.dilations.push_back(test.any_of({1, 1, 1, 2, 4}));
    attributes.pads_before.push_back(pointwise ? 0 : test.between(0, 4));
    const int64_t reach = (weights.back() - 1) * attributes.dilations.back() + 1;
    attributes.pads_after.push_back(
        std::max(pointwise ? 0 : test.between(0, 4), reach - x.extent(axis) - attributes.pads_before.back()));
  }
  const auto apply = [&] {
    return conv(x, test.one_in(5) ? test.input(weights) : test.constant(weights), attributes);
  };
  Value y = apply();
  if (test.one_in(3)) y = apply() + y;
  return with_random_epilogue(test, y, 1);
}

// One or two convolutions, which may read and write slices of wider tensors.
Value random_conv_network(Case& test) {
  Shape shape = {test.any_of({1, 1, 2}), test.any_of({1, 3, 8, 16, 20, 32})};
  const int64_t spatial_axes = test.any_of({1, 2, 2, 2, 3});
  for (int axis = 0; axis < spatial_axes; ++axis)
    shape.push_back(test.between(1, 36 / spatial_axes / spatial_axes + 3));
  Value y = random_conv(test, test.input(shape));
  if (test.one_in(4)) y = concat({y, maximum(y, 0)}, 1);
  if (test.one_in(3) && y.extent(1) <= 64)
    y = random_conv(test, slice_axis(y, 1, y.extent(1) / 2, ceil_div(y.extent(1), 2)));
  if (test.one_in(4)) return y;
  return test.one_in(2) ? stored(to_channels_last(y)) : to_channels_last(y);
}

// Dense, transposed, part of something wider, or the same for the whole batch.
Value random_matrix(Case& test, Shape shape, bool constant) {
  const auto make = [&](const Shape& stored) {
    return constant ? test.constant(stored) : test.input(stored);
  };
  const auto rank = static_cast<int>(shape.size());
  const Shape wanted = shape;
  switch (test.between(0, 4)) {
    case 0: {
      Axes order(rank);
      std::iota(order.begin(), order.end(), 0);
      const int64_t other = test.between(0, rank - 1);
      std::swap(order[other], order[rank - 2]);
      std::swap(shape[other], shape[rank - 2]);
      return permute(make(shape), order);
    }
    case 1: shape.back() += 5; return slice_axis(make(shape), rank - 1, 2, wanted.back());
    case 2: shape[0] = 1; return broadcast(make(shape), wanted);
    default: return make(shape);
  }
}

Value random_product(Case& test) {
  Shape left(test.any_of({0, 0, 1, 2}));
  for (int64_t& extent : left) extent = test.between(1, 3);
  Shape right = test.one_in(3) ? Shape{} : left;
  const auto extent = [&] { return test.any_of<int64_t>({1, 2, 7, 16, 33, 70}); };
  left.insert(left.end(), {extent(), extent()});
  right.insert(right.end(), {left.back(), extent()});
  const Value first = random_matrix(test, left, test.one_in(8));
  const auto apply = [&] { return matmul(first, random_matrix(test, right, test.one_in(2))); };
  Value y = apply();
  if (test.one_in(3)) y = apply() + y;
  const Value result = with_random_epilogue(test, y, y.rank() - 1);
  return test.one_in(2) ? stored(result) : result;
}

TEST(CpuProducts, RandomConvolutionsMatchTheReference) {
  int seed = 0;
  for_each_instruction_set([&] {
    for (const int end = seed + case_count(100); seed < end; ++seed) {
      Case test(seed);
      ASSERT_TRUE(test.matches({random_conv_network(test)}, 2e-5)) << "seed " << seed;
    }
  });
}

TEST(CpuProducts, RandomProblemsMatchTheReferenceInOneDnnToo) {
  for (int seed = 0; seed < case_count(150); ++seed) {
    Case test(seed);
    test.disable("own-products");
    ASSERT_TRUE(test.matches({seed % 3 == 0 ? random_product(test) : random_conv_network(test)}, 2e-5))
        << "seed " << seed;
  }
}

// Large enough to be cut into blocks of rows, of panels and of depth.
Value large_convolution(Case& test, int64_t taps, int64_t stride) {
  const int64_t groups = test.any_of({1, 1, 2});
  const int64_t channels = test.any_of({16, 21, 70, 130, taps == 1 ? 900 : 300});
  const int64_t filters = std::min<int64_t>(test.any_of({16, 27, 72, 280}), 12000 / channels);
  const int64_t side = channels * filters > 2000 ? 9 : 30;
  Conv attributes{{stride, stride}, {test.any_of({1, 1, 2}), test.any_of({1, 1, 3})}, {}, {}, groups};
  Shape shape = {test.any_of({1, 2}), groups * channels};
  for (const int64_t dilation : attributes.dilations) {
    attributes.pads_before.push_back(test.between(0, taps * dilation / 2 + 1));
    attributes.pads_after.push_back(test.between(0, taps * dilation / 2));
    shape.push_back(std::max(test.between(side - 3, side) + (taps - 1) * dilation / 2, taps * dilation));
  }
  const Value y =
      conv(test.input(shape), test.constant({groups * filters, channels, taps, taps}), attributes);
  return to_channels_last(with_random_epilogue(test, y * 0.1, 1));
}

TEST(CpuProducts, LargeConvolutionsMatchTheReference) {
  int seed = 0;
  int by_winograd = 0;
  for_each_instruction_set([&] {
    for (const int end = seed + case_count(16); seed < end; ++seed) {
      Case test(seed);
      const int64_t taps = std::array{3, 1, 3, 5}[seed % 4];
      ASSERT_TRUE(test.matches({large_convolution(test, taps, seed % 8 == 2 ? 2 : 1)}, 2e-5))
          << "seed " << seed;
      by_winograd += test.tactics().find("winograd") != std::string::npos ? 1 : 0;
    }
  });
  EXPECT_GE(by_winograd, seed / 4);
}

TEST(CpuProducts, WideDepthwiseConvolutionsMatchTheReference) {
  for_each_instruction_set([] {
    for (const int64_t channels : {17, 58, 515, 1040}) {
      Case test(channels);
      const Value y = conv(test.input({2, channels, 5, 7}), test.constant({channels, 1, 3, 5}),
                           {{1, 2}, {1, 1}, {1, 2}, {1, 2}, channels});
      EXPECT_TRUE(test.matches({to_channels_last(with_random_epilogue(test, y, 1))}));
      EXPECT_NE(test.tactics().find("depthwise"), std::string::npos) << test.tactics();
    }
  });
}

TEST(CpuProducts, SingleRowsMatchTheReference) {
  for_each_instruction_set([] {
    for (const int64_t filters : {63, 128, 300, 1001}) {
      Case test(filters);
      const Value product = matmul(test.input({1, 600}), test.constant({600, filters}));
      const Value pixel = conv(test.input({1, 80, 2, 3}), test.constant({2 * filters, 40, 3, 3}),
                               {{1, 1}, {1, 1}, {1, 0}, {0, 0}, 2});
      EXPECT_TRUE(test.matches(
          {with_random_epilogue(test, product * 0.1, 1), with_random_epilogue(test, pixel * 0.1, 1)}));
    }
  });
}

TEST(CpuProducts, NarrowGroupsAreBundled) {
  for_each_instruction_set([] {
    for (const auto& [groups, channels, filters] : {std::array<int64_t, 3>{32, 4, 4}, {6, 5, 2}, {7, 3, 1}}) {
      Case test;
      const Value x = test.input({1, groups * channels, 12, 9});
      EXPECT_TRUE(test.matches({conv(x, test.constant({groups * filters, channels, 3, 3}),
                                     {{1, 1}, {1, 1}, {1, 1}, {1, 1}, groups})}));
    }
  });
}

TEST(CpuProducts, TheNumberOfThreadsChangesNoBit) {
  for (int seed = 0; seed < case_count(12); ++seed) {
    Case test(seed);
    const Value y = large_convolution(test, seed % 2 == 0 ? 3 : 1, 1);
    test.build({y}, Precision::fp32, 1);
    const Tensor alone = test.run()[0];
    test.build({y}, Precision::fp32, 3);
    ASSERT_EQ(difference(test.run()[0], alone).max_abs, 0) << "seed " << seed;
  }
}

TEST(CpuProducts, FusedActivationsKeepNan) {
  for_each_instruction_set([] {
    Case test;
    const Value x = test.input(Tensor::of(DType::f32, {1, 2}, {NAN, 1}));
    const auto product = [&] { return matmul(x, test.constant({2, 35})); };
    const Value gated = product();
    test.build({maximum(product(), 0), minimum(product(), 6),
                map(Op::max, {product(), test.constant({1, 35})}),
                gated * minimum(maximum(gated * 0.25 + 0.5, 0), 1)});
    for (const Tensor& output : test.run()) {
      for (int64_t i = 0; i < output.size(); ++i) EXPECT_TRUE(std::isnan(output.real_at(i)));
    }
  });
}

TEST(CpuProducts, FiltersOfIntegersCountExactly) {
  Case test;
  const Value mask = cast(test.input({1, 32, 16, 16}, DType::boolean), DType::f32);
  const Value ones = broadcast(reshape(test.scalar(1), {1, 1, 1, 1}), {32, 32, 3, 3});
  EXPECT_TRUE(test.matches({conv(mask, ones, {{1, 1}, {1, 1}, {1, 1}, {1, 1}})}, 0));
}

TEST(CpuProducts, WinogradsMethodCanBeDisabled) {
  Case test;
  const Value y =
      conv(test.input({1, 32, 16, 16}), test.constant({32, 32, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
  test.build({y});
  EXPECT_NE(test.tactics().find("winograd"), std::string::npos) << test.tactics();
  test.disable("winograd");
  test.build({y});
  EXPECT_EQ(test.tactics().find("winograd"), std::string::npos) << test.tactics();
}

TEST(CpuProducts, RandomMatrixProductsMatchTheReference) {
  for (int seed = 0; seed < case_count(200); ++seed) {
    Case test(seed);
    ASSERT_TRUE(test.matches({random_product(test)}, 2e-5)) << "seed " << seed;
  }
}

TEST(CpuProducts, RandomProblemsInBfloat16StayWithinItsRounding) {
  if (!offers_bf16()) GTEST_SKIP() << "this CPU has no bfloat16 instructions";
  for (int seed = 0; seed < case_count(100); ++seed) {
    Case test(seed);
    const Value y = seed % 3 == 0 ? random_product(test) : random_conv_network(test);
    // A few elements that cancel have no small relative error.
    if (element_count(y.shape()) < 32) continue;
    ASSERT_TRUE(test.matches({y}, 4e-2, Precision::bf16)) << "seed " << seed;
  }
}

TEST(CpuProducts, TypesThatTheLibraryLacksAreComputedToo) {
  for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-14),
                                         {DType::i32, 0},
                                         {DType::i64, 0},
                                         {DType::f16, 1e-3},
                                         {DType::bf16, 8e-3}}) {
    Case test;
    const Value product = matmul(test.input({2, 9, 20}, dtype), test.input({2, 20, 5}, dtype));
    const Value image = conv(test.input({1, 4, 7, 6}, dtype), test.constant({6, 2, 3, 3}, dtype),
                             {{2, 1}, {1, 2}, {1, 2}, {1, 0}, 2});
    EXPECT_TRUE(test.matches({product, image}, tolerance));
  }
}

TEST(CpuProducts, AConvolutionMayHaveFourSpatialAxes) {
  Case test;
  const Shape ones(4, 1);
  EXPECT_TRUE(test.matches(
      {conv(test.input({1, 2, 3, 4, 3, 4}), test.constant({3, 2, 2, 2, 2, 2}), {ones, ones, ones, ones})}));
}

TEST(CpuProducts, BiasResidualAndActivationNeedNoSecondPass) {
  Case test;
  const Value x = permute(test.input({1, 14, 14, 64}), {0, 3, 1, 2});
  const Value y =
      conv(x, test.constant({64, 64, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}}) + test.constant({1, 64, 1, 1});
  EXPECT_TRUE(test.matches({to_channels_last(maximum(y + x, 0))}));
  EXPECT_EQ(test.tactics().find("tiles"), std::string::npos) << test.tactics();
}

TEST(CpuProducts, AResidualIsOverwrittenOnlyByItsLastReader) {
  for (const bool read_again : {false, true}) {
    Case test;
    const Value residual = stored(test.input({64, 64}));
    const Value sum = matmul(test.input({64, 64}), test.constant({64, 64})) + residual;
    EXPECT_TRUE(test.matches({read_again ? stored(sum) * residual : stored(sum)}));
    const std::vector<Step>& steps = test.program().plan().steps;
    const Step& product = *std::ranges::find(steps, StepKind::matmul, &Step::kind);
    EXPECT_EQ(std::ranges::count(product.writes, steps[0].writes[0]), read_again ? 0 : 1);
  }
}

TEST(CpuProducts, AWidelyDilatedDepthwiseConvolutionAvoidsDenseKernels) {
  Case test;
  test.disable("own-products");
  const Conv attributes{{1, 1}, {12, 12}, {12, 12}, {12, 12}, 32};
  EXPECT_TRUE(test.matches({conv(test.input({1, 32, 8, 14}), test.constant({32, 1, 3, 3}), attributes)}));
  const std::string& tactic = test.program().summary().tactics.back();
  EXPECT_TRUE(tactic == "tiles" || tactic.find("_dw") != std::string::npos) << tactic;
}

TEST(CpuProducts, ChainsThatOneDnnMishandlesAreRight) {
  Case test;
  test.disable("own-products");
  const Value x = test.input({1, 20, 2});
  const Value pixel = conv(x, test.constant({48, 20, 3}), {{2}, {4}, {1}, {6}});
  const Value border = conv(x, test.constant({16, 20, 3}), {{1}, {1}, {4}, {4}});
  const Value summed = conv(x, test.constant({16, 20, 3}), {{1}, {1}, {4}, {4}}) + border;
  EXPECT_TRUE(test.matches({map(Op::tanh, {pixel}) + test.input({1, 48, 1}) + test.input({1, 48, 1}),
                            stored(to_channels_last(minimum(summed, 0.5))),
                            maximum(matmul(test.input({4, 8}), test.constant({8, 16})) * 2.0, 0) * 3.0}));
}

TEST(CpuProducts, SharedWeightsAreKeptOnce) {
  Case test;
  const Value weights = test.constant({64, 64});
  EXPECT_TRUE(test.matches({matmul(matmul(test.input({8, 64}), weights), weights)}));
  EXPECT_EQ(test.program().summary().weight_bytes, 64 * 64 * 4);
}

}  // namespace
}  // namespace outpace::cpu
