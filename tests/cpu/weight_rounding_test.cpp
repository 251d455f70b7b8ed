#include "cpu/weight_rounding.h"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <random>

#include "cpu/product/panels.h"
#include "plan/strides.h"

namespace outpace::cpu {
namespace {

std::vector<float> normal_numbers(int64_t count, int seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> numbers(count);
  for (float& number : numbers) number = normal(random);
  return numbers;
}

std::vector<float> rounded_filters(const View& layout, const std::vector<float>& weights) {
  std::vector<uint16_t> bits(weights.size());
  round_filters(layout, weights.data(), bits.data());
  std::vector<float> rounded(weights.size());
  std::ranges::transform(bits, rounded.begin(), from_bf16);
  return rounded;
}

// The error in the outputs of dense filters, over that with the nearest weights.
double error_over_nearest(const Shape& shape, const std::vector<float>& input) {
  const std::vector<float> weights = normal_numbers(element_count(shape), 1);
  const std::vector<float> rounded = rounded_filters({-1, 0, shape, row_major_strides(shape)}, weights);
  double squares = 0, nearest_squares = 0;
  for (size_t first = 0; first < weights.size(); first += input.size()) {
    double error = 0, nearest_error = 0;
    for (size_t i = 0; i < input.size(); ++i) {
      const float weight = weights[first + i];
      error += input[i] * (rounded[first + i] - weight);
      nearest_error += input[i] * (from_bf16(to_bf16(weight)) - weight);
    }
    squares += error * error;
    nearest_squares += nearest_error * nearest_error;
  }
  return std::sqrt(squares / nearest_squares);
}

TEST(CpuWeightRounding, GivesANeighbourAndKeepsExactWeights) {
  std::vector<float> weights = normal_numbers(4000, 2);
  const std::vector<float> exact = {0, 1, -0.375, INFINITY, -INFINITY};
  for (size_t i = 0; i < weights.size(); i += 7) weights[i] = exact[i % exact.size()];
  weights[1] = NAN;
  weights[2] = FLT_MAX;
  const std::vector<float> rounded = rounded_filters({-1, 0, {20, 200}, {200, 1}}, weights);
  EXPECT_TRUE(std::isnan(rounded[1]));
  for (size_t i = 2; i < weights.size(); ++i) {
    if (i % 7 == 0) {
      ASSERT_EQ(rounded[i], weights[i]) << i;
    } else {
      ASSERT_LT(std::abs(rounded[i] - weights[i]), std::ldexp(1.0F, std::ilogb(weights[i]) - 7)) << i;
    }
  }
}

TEST(CpuWeightRounding, ErrorsCancelOnSmoothInputsAndHardlyGrowOnNoise) {
  const Shape shape = {1000, 64, 3, 3};
  const std::vector<float> noise = normal_numbers(576, 3);
  std::vector<float> smooth(noise.size());
  for (size_t i = 0; i < smooth.size(); ++i) smooth[i] = std::max(noise[i / 9] + 0.5F, 0.0F);
  EXPECT_LT(error_over_nearest(shape, smooth), 0.6);
  EXPECT_LT(error_over_nearest(shape, noise), 1.15);
}

TEST(CpuWeightRounding, IsTheSameInAnyLayoutAndInPanels) {
  const Shape shape = {37, 6, 2, 3};
  const std::vector<float> weights = normal_numbers(element_count(shape), 4);
  const View layout = layout_in_order(shape, {2, 3, 1, 0}, 1);
  const std::vector<float> rounded = rounded_filters(layout, weights);

  constexpr int kLanes = 16;
  const Geometry geometry{.channels = 6, .filters = 37, .down = {.taps = 2}, .across = {.taps = 3}};
  const Shape& strides = layout.strides;
  const Tensor paired = paired_panels(
      packed_panels({weights.data(), strides[0], strides[1], strides[2], strides[3]}, geometry, kLanes),
      geometry, kLanes);
  const Panels panels(geometry, kLanes);
  for (int64_t panel = 0; panel < panels.count(); ++panel) {
    for (int64_t step = 0; step < geometry.depth(); ++step) {
      for (int64_t i = 0; i < panels.filters(panel); ++i) {
        const int64_t word = step / 2 * panels.width(panel) + i;
        ASSERT_EQ(paired.real_at(panels.start(0, panel) + 2 * word + step % 2),
                  rounded[step * geometry.filters + panels.first_filter(0, panel) + i]);
      }
    }
  }
}

}  // namespace
}  // namespace outpace::cpu
