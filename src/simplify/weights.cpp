#include <algorithm>
#include <cmath>

#include "simplify/rules.h"
#include "simplify/sensitivity.h"

namespace outpace::onnx::simplify {
namespace {

using PerChannel = std::vector<double>;

// x * scale + shift along axis 1.
struct ChannelMap {
  PerChannel scale, shift;
};

// A constant with one element, or with one for each channel and `trailing` axes of extent one after those.
std::optional<PerChannel> per_channel(const Fact& fact, int64_t channels, int trailing) {
  const Tensor* tensor = fact.constant();
  if (tensor == nullptr || fact.rank() > trailing + 2) return std::nullopt;
  const int axis = fact.rank() - 1 - trailing;
  if (tensor->size() != 1 && (tensor->size() != channels || axis < 0 || tensor->shape()[axis] != channels)) {
    return std::nullopt;
  }
  PerChannel values(channels);
  for (int64_t index = 0; index < channels; ++index) values[index] = tensor->real_at(index % tensor->size());
  return values;
}

std::optional<ChannelMap> batch_norm_map(const Editor& editor, const SourceNode& node, int64_t channels) {
  const auto list = [&](size_t index) { return per_channel(editor.operand(node, index), channels, 0); };
  const auto gain = list(1), bias = list(2), mean = list(3), variance = list(4);
  if (!gain || !bias || !mean || !variance || node.outputs.size() != 1 ||
      integer_or(node, "training_mode", 0) != 0 || integer_or(node, "spatial", 1) != 1) {
    return std::nullopt;
  }
  ChannelMap map{*gain, *bias};
  for (int64_t index = 0; index < channels; ++index) {
    map.scale[index] /= std::sqrt((*variance)[index] + attribute_or(node, "epsilon", 1e-5F));
    map.shift[index] -= (*mean)[index] * map.scale[index];
  }
  return map;
}

// What `node` does to its operand `data`, of `rank` axes.
std::optional<ChannelMap> channel_map_of(const Editor& editor, const SourceNode& node, size_t data,
                                         int64_t channels, int rank) {
  if (node.op_type == "BatchNormalization") return batch_norm_map(editor, node, channels);
  const std::optional<PerChannel> values = per_channel(editor.operand(node, 1 - data), channels, rank - 2);
  if (!values) return std::nullopt;
  ChannelMap map{PerChannel(channels, 1), PerChannel(channels, 0)};
  for (int64_t index = 0; index < channels; ++index) {
    const double value = (*values)[index];
    if (node.op_type == "Add") map.shift[index] = value;
    if (node.op_type == "Sub") map.shift[index] = -value;
    if (node.op_type == "Mul") map.scale[index] = value;
    if (node.op_type == "Div") map.scale[index] = 1 / value;
  }
  return map;
}

// The axis of a layer's weights that runs over its result's channels, or -1.
int channel_axis_of(const SourceNode* layer) {
  if (is_op(layer, {"Conv"})) return 0;
  if (is_op(layer, {"ConvTranspose"}) && integer_or(*layer, "group", 1) == 1) return 1;
  if (is_op(layer, {"Gemm"}) && attribute_or(*layer, "beta", 1.0F) == 1) {
    return integer_or(*layer, "transB", 0) != 0 ? 0 : 1;
  }
  return -1;
}

// Nothing, if a product is not finite in the weights' type, or if a channel sinks to where it loses digits.
std::optional<Tensor> scaled_weights(const Tensor& weights, int axis, const PerChannel& scale) {
  const Tensor wide = weights.converted(DType::f32);
  const Tensor scaled(DType::f32, weights.shape());
  const bool is_f16 = weights.dtype() == DType::f16;
  const float largest = is_f16 ? 65504.0F : 3e38F, least_normal = is_f16 ? 0x1p-14F : 0x1p-126F;
  const int64_t run = row_major_strides(weights.shape())[axis];
  const float* from = wide.data<float>();
  float* to = scaled.data<float>();
  std::vector<float> peaks(scale.size());  // of each channel, before scaling
  bool fits = true;
  for (int64_t start = 0; start < weights.size(); start += run) {
    const size_t channel = start / run % scale.size();
    for (int64_t index = start; index < start + run; ++index) {
      to[index] = static_cast<float>(from[index] * scale[channel]);
      fits &= std::abs(to[index]) <= largest;
      peaks[channel] = std::max(peaks[channel], std::abs(from[index]));
    }
  }
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    const double peak = peaks[channel] * std::abs(scale[channel]);
    fits &= peak == 0 || peak >= std::min(least_normal, peaks[channel]);
  }
  return fits ? std::optional(scaled.converted(weights.dtype())) : std::nullopt;
}

// Where y + 1 is zero, y + 1 + 1e-8 is not, but y + (1 + 1e-8) is. So one number, such as an epsilon, never
// joins a bias. A learned shift, which differs between channels, does if that rounds as the layer's own sum
// does: the bias neither swamps it nor cancels against it.
bool may_join_bias(const PerChannel& shift, const PerChannel& bias, DType dtype) {
  const bool is_learned = std::ranges::count(shift, shift.front()) != shift.size();
  const double half_the_digits = dtype == DType::f32 ? 0x1p-12 : 0x1p-4;
  return std::ranges::equal(bias, shift, [&](double first, double second) {
    const double least = std::min(std::abs(second), std::abs(first + second));
    return first == 0 || second == 0 || (is_learned && least >= half_the_digits * std::abs(first));
  });
}

bool fold_into_layer(Editor& editor, const SourceNode& node, size_t data) {
  const SourceNode* layer = editor.private_producer(node, data);
  const int axis = channel_axis_of(layer);
  const Tensor* weights = axis < 0 ? nullptr : editor.operand(*layer, 1).constant();
  if (weights == nullptr || !is_float(weights->dtype()) || weights->dtype() == DType::f64 ||
      weights->shape().size() < 2 || weights->size() == 0) {
    return false;
  }
  // From opset 29 a Gemm takes any rank, and its columns are then not axis 1.
  if (is_op(layer, {"Gemm"}) && editor.opset() >= 29 && editor.operand(*layer, 0).rank() != 2) return false;
  const int64_t channels = weights->shape()[axis];
  const auto map = channel_map_of(editor, node, data, channels, static_cast<int>(weights->shape().size()));
  std::optional<PerChannel> bias = input_name(*layer, 2).empty()
                                       ? PerChannel(channels)
                                       : per_channel(editor.operand(*layer, 2), channels, 0);
  if (!map || !bias) return false;
  // A BatchNormalization is one operator, whose order of additions ONNX leaves open.
  if (node.op_type != "BatchNormalization" && !may_join_bias(map->shift, *bias, weights->dtype()))
    return false;
  const bool scales = std::ranges::count(map->scale, 1.0) != channels;
  const bool is_first_bias = !scales && std::ranges::count(*bias, 0.0) == channels;
  if (!is_first_bias && is_sensitive(editor, node.outputs[0])) return false;
  for (int64_t index = 0; index < channels; ++index) {
    (*bias)[index] = (*bias)[index] * map->scale[index] + map->shift[index];
  }
  const Tensor new_bias = Tensor::of(weights->dtype(), {channels}, *bias);
  for (int64_t index = 0; index < channels; ++index) {
    if (!std::isfinite(new_bias.real_at(index))) return false;
  }
  SourceNode folded = *layer;
  if (scales) {
    const std::optional<Tensor> scaled = scaled_weights(*weights, axis, map->scale);
    if (!scaled) return false;
    folded.inputs[1] = editor.constant(StoredTensor::of(layer->inputs[1], *scaled));
  }
  folded.inputs.resize(3);
  folded.inputs[2] = editor.constant(StoredTensor::of(layer->inputs[1] + "_bias", new_bias));
  return editor.replace_result(node, editor.add(std::move(folded)));
}

}  // namespace

bool fold_into_weights(Editor& editor, const SourceNode& node) {
  return (is_op(&node, {"BatchNormalization", "Add", "Sub", "Mul", "Div"}) &&
          fold_into_layer(editor, node, 0)) ||
         (is_op(&node, {"Add", "Mul"}) && fold_into_layer(editor, node, 1));
}

// A product of higher rank needs a Reshape on either side, so it qualifies only if one follows anyway.
bool form_gemm(Editor& editor, const SourceNode& node) {
  if (!is_op(&node, {"Add"}) || node.inputs.size() != 2) return false;
  for (const size_t index : {0, 1}) {
    const SourceNode* product = editor.private_producer(node, index);
    if (!is_op(product, {"MatMul"})) continue;
    const Fact &left = editor.operand(*product, 0), &weights = editor.operand(*product, 1);
    if (weights.constant() == nullptr || weights.rank() != 2 || !is_float(weights.constant()->dtype()) ||
        !per_channel(editor.operand(node, 1 - index), weights.dims->back().extent, 0)) {
      continue;
    }
    SourceNode gemm{
        "Gemm", {product->inputs[0], product->inputs[1], node.inputs[1 - index]}, {}, {}, product->name};
    if (left.rank() == 2) return editor.replace_result(node, editor.add(gemm));
    const std::optional<Shape> shape = editor.fact(node.outputs[0]).shape();
    if (left.rank() < 2 || !shape || element_count(*shape) == 0 || weights.constant()->size() == 0 ||
        !only_reshapes(editor.sole_reader(node.outputs[0]))) {
      continue;
    }
    gemm.inputs[0] =
        editor.add("Reshape", {gemm.inputs[0], editor.integers({-1, weights.dims->front().extent})});
    return editor.replace_result(node, editor.add("Reshape", {editor.add(gemm), editor.integers(*shape)}));
  }
  return false;
}

}  // namespace outpace::onnx::simplify
