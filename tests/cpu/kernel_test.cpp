#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/epilogues.h"

namespace outpace::cpu {
namespace {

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

TEST(CpuKernels, LargeConvolutionsMatchTheReference) {
  int seed = 0;
  int by_winograd = 0;
  for_each_instruction_set([&] {
    for (const int end = seed + case_count(16); seed < end; ++seed) {
      Case test(seed);
      const int64_t taps = std::array{3, 1, 3, 5}[seed % 4];
      ASSERT_TRUE(test.matches({large_convolution(test, taps, seed % 8 == 2 ? 2 : 1)}, 2e-5))
          << "seed " << seed;
      ASSERT_TRUE(test.confines_special_values(seed / 4)) << "seed " << seed;
      by_winograd += test.tactics().find("winograd") != std::string::npos ? 1 : 0;
    }
  });
  EXPECT_GE(by_winograd, seed / 4);
}

TEST(CpuKernels, WinogradKeepsSpecialValuesInTheirWindows) {
  for_each_instruction_set([] {
    for (const auto& [taps, channels, side] : {std::tuple(3, 32, 22), {5, 20, 13}, {3, 150, 9}}) {
      Case test(taps);
      const Value x = test.input({1, channels, side, side});
      const Value y = conv(x, test.constant({channels, channels, taps, taps}),
                           {{1, 1}, {1, 1}, {taps / 2, taps / 2}, {taps / 2, taps / 2}});
      EXPECT_TRUE(test.matches({to_channels_last(y + x)}));
      EXPECT_NE(test.tactics().find("winograd"), std::string::npos) << test.tactics();
      for (int seed = 0; seed < 8; ++seed) EXPECT_TRUE(test.confines_special_values(seed)) << seed;
    }
  });
}

TEST(CpuKernels, WideDepthwiseConvolutionsMatchTheReference) {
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

TEST(CpuKernels, DepthwiseTapsThatShareLoadsMatchTheReference) {
  for_each_instruction_set([] {
    int seed = 0;
    for (const int64_t taps : {1, 2, 3, 4, 7, 11}) {
      for (const int64_t stride : {1, 2, 3}) {
        for (const int64_t width : {3, 13, 150}) {
          Case test(++seed);
          const int64_t channels = std::array{16, 40, 70, 57}[seed % 4];
          const Value y = conv(test.input({2, channels, 3, width}), test.constant({channels, 1, 2, taps}),
                               {{1, stride}, {1, 1}, {1, taps / 2}, {0, taps - 1}, channels});
          ASSERT_TRUE(test.matches({to_channels_last(with_random_epilogue(test, y, 1))})) << "seed " << seed;
          EXPECT_NE(test.tactics().find("depthwise"), std::string::npos) << test.tactics();
        }
      }
    }
  });
}

TEST(CpuKernels, SingleRowsMatchTheReference) {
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

TEST(CpuKernels, NarrowGroupsAreBundled) {
  for_each_instruction_set([] {
    for (const auto& [groups, channels, filters] : {std::array<int64_t, 3>{32, 4, 4}, {6, 5, 2}, {7, 3, 1}}) {
      Case test;
      const Value x = test.input({1, groups * channels, 12, 9});
      EXPECT_TRUE(test.matches({conv(x, test.constant({groups * filters, channels, 3, 3}),
                                     {{1, 1}, {1, 1}, {1, 1}, {1, 1}, groups})}));
    }
  });
}

TEST(CpuKernels, TheNumberOfThreadsChangesNoBit) {
  for (int seed = 0; seed < case_count(12); ++seed) {
    Case test(seed);
    const Value y = large_convolution(test, seed % 2 == 0 ? 3 : 1, 1);
    test.build({y}, Precision::fp32, 1);
    const Tensor alone = test.run()[0];
    test.build({y}, Precision::fp32, 3);
    ASSERT_EQ(difference(test.run()[0], alone).max_abs, 0) << "seed " << seed;
  }
}

TEST(CpuKernels, FusedActivationsKeepNan) {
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

TEST(CpuKernels, FiltersOfIntegersCountExactly) {
  Case test;
  const Value mask = cast(test.input({1, 32, 16, 16}, DType::boolean), DType::f32);
  const Value ones = broadcast(reshape(test.scalar(1), {1, 1, 1, 1}), {32, 32, 3, 3});
  EXPECT_TRUE(test.matches({conv(mask, ones, {{1, 1}, {1, 1}, {1, 1}, {1, 1}})}, 0));
}

TEST(CpuKernels, WinogradsMethodCanBeDisabled) {
  Case test;
  const Value y =
      conv(test.input({1, 32, 16, 16}), test.constant({32, 32, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
  test.build({y});
  EXPECT_NE(test.tactics().find("winograd"), std::string::npos) << test.tactics();
  test.disable("winograd");
  test.build({y});
  EXPECT_EQ(test.tactics().find("winograd"), std::string::npos) << test.tactics();
}

}  // namespace
}  // namespace outpace::cpu
