#include "build/quantize/weight_only.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/parallel.h"
#include "build/quantize/graph_writer.h"
#include "build/quantize/layers.h"
#include "simplify/simplify.h"

namespace outpace {
namespace {

constexpr float kLargestCode = 15;

struct Blocks {
  Tensor codes, scales, zero_points;  // a number in each byte
};

onnx::StoredTensor packed(std::string name, const Tensor& numbers) {
  const Tensor bytes = Tensor::zeros(DType::u8, {ceil_div(numbers.size(), 2)});
  for (int64_t i = 0; i < numbers.size(); ++i)
    bytes.data<uint8_t>()[i / 2] |= numbers.data<uint8_t>()[i] << (i % 2 * 4);
  return {std::move(name), onnx::ElementType::u4, numbers.shape(), bytes};
}

float code_of(float weight, float scale, float zero_point) {
  return std::clamp(std::nearbyint(weight / scale) + zero_point, 0.0F, kLargestCode);
}

// The scale, as `dtype` holds it, and the zero point. A range a little short of the extremes is often closer.
std::pair<float, float> range_of(const std::vector<float>& weights, DType dtype) {
  const float least = std::min(std::ranges::min(weights), 0.0F),
              greatest = std::max(std::ranges::max(weights), 0.0F);
  std::pair<float, float> best = {1, 0};
  float least_error = INFINITY;
  for (const float share : {1.0F, 0.95F, 0.9F}) {
    const auto scale =
        static_cast<float>(convert({share * (greatest - least) / kLargestCode}, DType::f64, dtype).real);
    if (!std::isnormal(scale)) continue;
    const float zero_point = code_of(-least * share, scale, 0);
    float error = 0;
    for (const float weight : weights)
      error += std::pow((code_of(weight, scale, zero_point) - zero_point) * scale - weight, 2.0F);
    if (error < least_error) best = {scale, zero_point};
    least_error = std::min(least_error, error);
  }
  return best;
}

Blocks in_blocks(const Layer& layer, int64_t block) {
  const Tensor weights = layer.weights.converted(DType::f32);
  const int filters = layer.filter_axis, depth = 1 - filters;
  Shape shape = weights.shape();
  const Shape strides = row_major_strides(shape);
  shape[depth] = ceil_div(layer.depth(), block);
  const Shape block_strides = row_major_strides(shape);
  const Tensor codes(DType::u8, weights.shape()), scales(DType::f32, shape), zero_points(DType::u8, shape);
  std::vector<float> part;
  for (int64_t number = 0; number < shape[depth]; ++number) {
    part.resize(std::min(block, layer.depth() - number * block));
    for (int64_t filter = 0; filter < layer.filters(); ++filter) {
      const int64_t first = filter * strides[filters] + number * block * strides[depth];
      for (int64_t i = 0; i < std::ssize(part); ++i)
        part[i] = weights.data<float>()[first + i * strides[depth]];
      const auto [scale, zero_point] = range_of(part, layer.weights.dtype());
      for (int64_t i = 0; i < std::ssize(part); ++i)
        codes.data<uint8_t>()[first + i * strides[depth]] =
            static_cast<uint8_t>(code_of(part[i], scale, zero_point));
      const int64_t place = filter * block_strides[filters] + number * block_strides[depth];
      scales.data<float>()[place] = scale;
      zero_points.data<uint8_t>()[place] = static_cast<uint8_t>(zero_point);
    }
  }
  return {codes, scales.converted(layer.weights.dtype()), zero_points};
}

}  // namespace

FourBitModel with_four_bit_weights(const onnx::Source& source, int64_t block, const Float32Nodes& kept) {
  onnx::Source model = onnx::simplify_model(source, {"gemm"}).source;
  std::vector<Layer> layers = layers_in(model, kept);
  std::erase_if(
      layers, [&](const Layer& layer) { return layer.weights.shape().size() != 2 || layer.depth() < block; });
  std::vector<Blocks> rounded(layers.size());
  parallel_for(std::ssize(layers), [&](int64_t index) { rounded[index] = in_blocks(layers[index], block); });
  GraphWriter writer(model);
  std::map<std::pair<std::string, int>, std::string> written;  // as layers may share their weights
  for (size_t index = 0; index < layers.size(); ++index) {
    std::string& input = model.graph.nodes[layers[index].node].inputs[1];
    std::string& name = written[{input, layers[index].filter_axis}];
    if (name.empty()) {
      const auto& [codes, scales, zero_points] = rounded[index];
      name = writer.add(
          "DequantizeLinear",
          {writer.constant(packed(input + "_quantized", codes)), writer.constant(input + "_scale", scales),
           writer.constant(packed(input + "_zero_point", zero_points))},
          {{"axis", int64_t{1 - layers[index].filter_axis}}, {"block_size", block}});
    }
    input = name;
  }
  for (const onnx::SourceNode& node : model.graph.nodes) writer.keep(node);
  return {std::move(writer).finish(), layers.size()};
}

}  // namespace outpace
