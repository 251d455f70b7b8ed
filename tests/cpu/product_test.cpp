#include <algorithm>
#include <numeric>

#include "cpu/epilogues.h"

namespace outpace::cpu {
namespace {

// A value that passes through the arena.
Value stored(Value x) { return norm(x, {{x.rank() - 1}, 1.0, false}); }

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

TEST(CpuProducts, MostTapsOfADilatedFilterLieInThePadding) {
  for_each_instruction_set([] {
    for (const int64_t dilation : {7, 12, 30}) {
      for (const int64_t channels : {5, 600}) {
        Case test;
        const Shape apart = {dilation, dilation};
        EXPECT_TRUE(test.matches({conv(test.input({1, channels, 9, 20}), test.constant({19, channels, 3, 3}),
                                       {{1, 1}, apart, apart, apart})}));
      }
    }
  });
}

TEST(CpuProducts, AnInfiniteWeightSpoilsTheOutputsWhereItMeetsThePadding) {
  Case test;
  Tensor weights = test.random_tensor({16, 8, 3, 3});
  weights.data<float>()[0] = INFINITY;
  test.build(
      {conv(test.input({1, 8, 9, 20}), test.constant(weights), {{1, 1}, {30, 30}, {30, 30}, {30, 30}})});
  const Tensor result = test.run()[0];
  for (int64_t i = 0; i < result.size(); ++i) ASSERT_EQ(std::isnan(result.real_at(i)), i < 180) << i;
}

TEST(CpuProducts, RandomConvolutionsMatchTheReference) {
  int seed = 0;
  for_each_instruction_set([&] {
    for (const int end = seed + case_count(100); seed < end; ++seed) {
      Case test(seed);
      ASSERT_TRUE(test.matches({random_conv_network(test)}, 2e-5)) << "seed " << seed;
      ASSERT_TRUE(test.confines_special_values(seed)) << "seed " << seed;
    }
  });
}

TEST(CpuProducts, RandomProblemsMatchTheReferenceInOneDnnToo) {
  for (int seed = 0; seed < case_count(150); ++seed) {
    Case test(seed);
    test.disable("own-products");
    ASSERT_TRUE(test.matches({seed % 3 == 0 ? random_product(test) : random_conv_network(test)}, 2e-5))
        << "seed " << seed;
    ASSERT_TRUE(test.confines_special_values(seed)) << "seed " << seed;
  }
}

TEST(CpuProducts, RandomMatrixProductsMatchTheReference) {
  for (int seed = 0; seed < case_count(200); ++seed) {
    Case test(seed);
    ASSERT_TRUE(test.matches({random_product(test)}, 2e-5)) << "seed " << seed;
    ASSERT_TRUE(test.confines_special_values(seed)) << "seed " << seed;
  }
}

TEST(CpuProducts, RandomProblemsInBfloat16StayWithinItsRounding) {
  if (!offers_bf16()) GTEST_SKIP() << "this CPU has no bfloat16 instructions";
  for (int seed = 0; seed < case_count(200); ++seed) {
    Case test(seed);
    if (seed % 2 == 0) test.disable("own-products");
    const Value y = seed % 3 == 0 ? random_product(test) : random_conv_network(test);
    // A few elements that cancel have no small relative error.
    if (element_count(y.shape()) < 32) continue;
    ASSERT_TRUE(test.matches({y}, 4e-2, Precision::bf16)) << "seed " << seed;
    ASSERT_TRUE(test.confines_special_values(seed, 4e-2)) << "seed " << seed;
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

TEST(CpuProducts, NoActivationAfterOneDnnHidesNanOrInfinity) {
  std::vector<std::function<Value(Value)>> activations = {
      [](Value y) { return maximum(y, 0); }, [](Value y) { return minimum(maximum(y, 0), 6); },
      [](Value y) { return minimum(y, 1); }, [](Value y) { return maximum(y, -1); }};
  for (const Op op : {Op::gelu, Op::gelu_tanh, Op::sigmoid, Op::tanh, Op::abs, Op::neg})
    activations.emplace_back([op](Value y) { return map(op, {y}); });
  for (size_t i = 0; i < activations.size(); ++i) {
    Case test;
    test.disable("own-products");
    const Value y = matmul(test.input({12, 32}), test.constant({32, 48})) + test.constant({48});
    EXPECT_TRUE(test.matches({activations[i](y)}));
    for (int seed = 0; seed < 16; ++seed) EXPECT_TRUE(test.confines_special_values(seed)) << i;
  }
}

TEST(CpuProducts, SharedWeightsAreKeptOnce) {
  Case test;
  const Value weights = test.constant({64, 64});
  EXPECT_TRUE(test.matches({matmul(matmul(test.input({8, 64}), weights), weights)}));
  EXPECT_EQ(test.program().summary().weight_bytes, 64 * 64 * 4);
}

}  // namespace
}  // namespace outpace::cpu
