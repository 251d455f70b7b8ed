#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

// Operators that ONNX has withdrawn or never had, and that onnxruntime runs in the default domain.
namespace outpace::onnx {
namespace {

Value affine_op(const OpNode& node) { return node.input(0) * node.real("alpha", 1) + node.real("beta", 0); }

Value scale_op(const OpNode& node) { return node.input(0) * node.real("scale", 1); }

template <Op op>
Value scaled_activation(const OpNode& node) {
  return map(op, {node.input(0) * node.required<float>("beta")}) * node.required<float>("alpha");
}

Value image_scaler(const OpNode& node) {
  const Value x = node.input(0);
  require_rank(x, 4, "the input");
  const auto* bias = node.find<std::vector<float>>("bias");
  if (bias == nullptr || bias->empty()) return scale_op(node);
  require(std::ssize(*bias) == x.extent(1), "the bias has {} elements for {} channels", bias->size(),
          x.extent(1));
  return scale_op(node) + along_axis(float_vector(node.builder(), *bias, x.dtype()), 1, 4);
}

// The borders are left, top, right and bottom. `scale` is a height and a width, in place of the last two.
Value crop_op(const OpNode& node) {
  const Value x = node.input(0);
  require_rank(x, 4, "the input");
  const Shape& borders = node.required<Shape>("border");
  require(borders.size() == 4, "it needs four borders");
  for (int side = 0; side < 4; ++side)
    require(borders[side] >= 0 && borders[side] <= x.extent(3 - side % 2), "a border does not fit the image");
  const Shape size =
      node.integers("scale", {x.extent(2) - borders[1] - borders[3], x.extent(3) - borders[0] - borders[2]});
  require(size.size() == 2, "scale needs a height and a width");
  return slice_axis(slice_axis(x, 2, borders[1], size[0]), 3, borders[0], size[1]);
}

Value dynamic_slice(const OpNode& node) { return as_standard("Slice", node.at_opset(10)); }

Value copy_between_devices(const OpNode& node) { return node.input(0); }

}  // namespace

OpTable experimental_ops() {
  return {
      {"Affine", affine_op},
      {"Crop", crop_op},
      {"DynamicSlice", dynamic_slice},
      {"ImageScaler", image_scaler},
      {"MemcpyFromHost", copy_between_devices},
      {"MemcpyToHost", copy_between_devices},
      {"ParametricSoftplus", scaled_activation<Op::softplus>},
      {"Scale", scale_op},
      {"ScaledTanh", scaled_activation<Op::tanh>},
  };
}

}  // namespace outpace::onnx
