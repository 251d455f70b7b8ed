#include "build/quantize/ranges.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <span>

#include "base/ranges.h"

namespace outpace {
namespace {

constexpr float kLargestFloat8 = 448, kLargestWeight = 127;
constexpr double kRoundingVariance = 1.0 / 12;  // of a step

float usable_scale(double scale) { return scale >= FLT_MIN ? static_cast<float>(scale) : 1; }

template <typename Visit>
void for_each_weight(const Layer& layer, const Visit& visit) {
  const Tensor floats = layer.weights.converted(DType::f32);
  const int64_t rows = floats.shape()[0], columns = floats.size() / rows;
  for (int64_t row = 0, index = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column, ++index)
      visit(index, layer.filter_axis == 0 ? row : column, layer.filter_axis == 0 ? column : row,
            floats.data<float>()[index]);
  }
}

// By input channel. Those of a convolution are not needed.
struct WeightSizes {
  const Layer* layer;
  std::vector<float> peaks, squares;
};

WeightSizes sizes_of(const Layer& layer, bool is_product) {
  if (!is_product) return {&layer, {1}, {1}};
  WeightSizes sizes{&layer, std::vector<float>(layer.depth()), std::vector<float>(layer.depth())};
  for_each_weight(layer, [&](int64_t, int64_t, int64_t channel, float weight) {
    sizes.peaks[channel] = std::max(sizes.peaks[channel], std::abs(weight));
    sizes.squares[channel] += weight * weight;
  });
  return sizes;
}

std::vector<float> peaks_of(const GroupValues& values) {
  std::vector<float> peaks(values.channels);
  for (size_t i = 0; i < values.extremes.size(); ++i)
    peaks[i % peaks.size()] = std::max(peaks[i % peaks.size()], std::abs(values.extremes[i]));
  return peaks;
}

// Moves a share of each channel's size from the input into the weights, as SmoothQuant does.
std::vector<float> smoothing_for(const std::vector<float>& peaks, const std::vector<WeightSizes>& weights,
                                 double strength) {
  constexpr double kLeastShare = 1e-3;  // so that a quiet channel may still grow
  const double least = kLeastShare * std::ranges::max(peaks);
  std::vector<float> factors(peaks.size());
  for (size_t channel = 0; channel < peaks.size(); ++channel) {
    float weight = 0;
    for (const WeightSizes& sizes : weights) weight = std::max(weight, sizes.peaks[channel]);
    const auto factor = static_cast<float>(std::pow(std::max<double>(peaks[channel], least), strength) /
                                           std::pow(weight, 1 - strength));
    factors[channel] =
        std::isnormal(factor) && std::isnormal(1 / factor) ? factor : std::max(peaks[channel], 1.0F);
  }
  return factors;
}

struct Choice {
  InputRange range;
  double error = HUGE_VAL;  // squared, in a row of the results
};

// Kernels pad with zero bytes, so a padded input has its zero at an end of the bytes or in the middle.
InputRange range_between(double least, double greatest, bool is_padded) {
  if (least < 0 && is_padded) return {usable_scale(std::max(-least, greatest) / INT8_MAX), -INT8_MIN};
  const float scale = usable_scale((greatest - least) / UINT8_MAX);
  return {scale, static_cast<int>(std::lrint(-least / scale))};
}

Choice best_range(const LayerGroup& group, const GroupValues& values, const std::vector<WeightSizes>& weights,
                  const std::vector<float>& smoothing) {
  // Clipping takes from the strongest responses, and always in one direction, so it does more harm than noise
  // of its size.
  constexpr double kClippingHarm = 4;
  constexpr int kCandidates = 16;
  constexpr double kShrinking = 0.85;
  const auto channels = static_cast<size_t>(values.channels);
  const auto smoothed = [&](std::vector<float> elements) {
    for (size_t i = 0; i < elements.size() && !smoothing.empty(); ++i) elements[i] /= smoothing[i % channels];
    return elements;
  };
  const std::vector<float> rows = smoothed(values.rows), extremes = smoothed(values.extremes);
  if (rows.empty()) return {};
  const double count = static_cast<double>(rows.size()) / static_cast<double>(channels);
  std::vector<float> harms(channels, weights.empty() ? 1 : 0);  // of an error in each channel
  double weight_error = 0, energy = 0;
  for (const float value : rows) energy += double{value} * value / count;
  for (const WeightSizes& sizes : weights) {
    for (size_t i = 0; i < channels; ++i)
      harms[i] += sizes.squares[i] * (smoothing.empty() ? 1 : smoothing[i] * smoothing[i]);
    if (!group.of_products) continue;
    const Tensor steps = quantize_weights(*sizes.layer, smoothing, Quantization::int8).scales;
    for (const float step : std::span(steps.data<float>(), steps.size()))
      weight_error += step == 1 ? 0 : energy * step * step * kRoundingVariance;
  }
  const double least = std::min(std::ranges::min(extremes), 0.0F),
               greatest = std::max(std::ranges::max(extremes), 0.0F);
  Choice best;
  double reach = std::max(-least, greatest);
  for (int candidate = 0; candidate < kCandidates; ++candidate, reach *= kShrinking) {
    const InputRange range =
        range_between(std::max(least, -reach), std::min(greatest, reach), group.is_padded);
    const float floor = range.scale * static_cast<float>(-range.zero_point),
                ceiling = floor + range.scale * UINT8_MAX;
    const double noise = range.scale * kRoundingVariance * range.scale;
    const auto errors_of = [&](const std::vector<float>& elements) {
      double rounding = 0, clipping = 0;
      for (size_t first = 0; first < elements.size(); first += channels) {
        for (size_t i = 0; i < channels; ++i) {
          const double value = elements[first + i],
                       excess = value - std::clamp(elements[first + i], floor, ceiling);
          rounding += harms[i] * std::min(value * value, noise);
          clipping += harms[i] * excess * excess;
        }
      }
      return std::pair(rounding, clipping);
    };
    const auto [rounding, clipping] = errors_of(rows);
    const double error =
        weight_error + rounding / count +
        kClippingHarm * std::max(clipping / count, errors_of(extremes).second / values.all_rows);
    if (error < best.error) best = {{range.scale, range.zero_point, smoothing}, error};
  }
  return best;
}

}  // namespace

InputRange choose_range(const LayerGroup& group, const GroupValues& values, Quantization type) {
  // Smoothing costs a multiplication, so it must be worth that.
  constexpr double kMostErrorLeft = 0.7;
  const std::vector<float> peaks = peaks_of(values);
  if (type == Quantization::fp8) return {usable_scale(std::ranges::max(peaks) / kLargestFloat8)};
  const std::vector<WeightSizes> weights =
      transformed(group.layers, [&](const Layer& layer) { return sizes_of(layer, group.of_products); });
  Choice best = best_range(group, values, weights, {});
  if (!group.of_products) return best.range;
  best.error *= kMostErrorLeft;
  for (const double strength : {0.5, 0.75}) {
    Choice smoothed = best_range(group, values, weights, smoothing_for(peaks, weights, strength));
    if (smoothed.error < best.error) best = std::move(smoothed);
  }
  return best.range;
}

QuantizedWeights quantize_weights(const Layer& layer, const std::vector<float>& smoothing,
                                  Quantization type) {
  const bool is_float8 = type == Quantization::fp8;
  const auto smoothed = [&](int64_t channel, float weight) {
    return smoothing.empty() ? weight : weight * smoothing[channel];
  };
  const Tensor scales = Tensor::zeros(DType::f32, {layer.filters()});
  const std::span steps(scales.data<float>(), scales.size());
  for_each_weight(layer, [&](int64_t, int64_t filter, int64_t channel, float weight) {
    steps[filter] = std::max(steps[filter], std::abs(smoothed(channel, weight)));
  });
  for (float& step : steps) step = usable_scale(step / (is_float8 ? kLargestFloat8 : kLargestWeight));
  const Shape& shape = layer.weights.shape();
  const Tensor codes = is_float8 ? Tensor(DType::u8, {layer.weights.size()}) : Tensor(DType::i8, shape);
  for_each_weight(layer, [&](int64_t index, int64_t filter, int64_t channel, float weight) {
    const float value = smoothed(channel, weight) / steps[filter];
    codes.data<uint8_t>()[index] = is_float8 ? to_f8(value) : static_cast<uint8_t>(std::lrint(value));
  });
  return {{"", is_float8 ? onnx::ElementType::f8e4m3fn : onnx::ElementType::i8, shape, codes}, scales};
}

}  // namespace outpace
