#include "cpu/product/geometry.h"

namespace outpace::cpu {

Image Image::of(const View& view) {
  const Shape& strides = view.strides;
  Image image{
      .buffer = view.buffer, .offset = view.offset, .channel_stride = view.shape[1] == 1 ? 1 : strides[1]};
  if (strides.size() == 2) {
    image.column_stride = strides[0];
  } else {
    image.batch_stride = strides[0];
    image.row_stride = strides.size() == 4 ? strides[2] : 0;
    image.column_stride = strides.back();
  }
  return image;
}

std::optional<Image> Image::of(const View& view, DType type) {
  const int per_word = 4 / size_of(type);
  View words = view;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (axis == 1) continue;
    if (view.shape[axis] > 1 && view.strides[axis] % per_word != 0) return std::nullopt;
    words.strides[axis] /= per_word;
  }
  words.offset /= per_word;
  Image image = of(words);
  image.type = type;
  const bool fits =
      image.channel_stride == 1 || per_word == 1 || (image.channel_stride == 0 && is_byte(type));
  return fits && view.offset % per_word == 0 ? std::optional(image) : std::nullopt;
}

Geometry Geometry::of(const Step& step) {
  const Shape& input = step.operands[0].shape;
  const Shape& weights = step.operands[1].shape;
  if (step.kind == StepKind::matmul) {
    return {.channels = input[1],
            .filters = step.region.extents[1],
            .across = {.input = input[0], .output = input[0]}};
  }
  const auto& conv = std::get<Conv>(step.attributes);
  const auto sweep = [&](size_t axis) {
    return Sweep{input[axis + 2],    step.region.extents[axis + 2], weights[axis + 2],
                 conv.strides[axis], conv.dilations[axis],          conv.pads_before[axis]};
  };
  const size_t axes = conv.strides.size();
  return {input[0],       conv.groups, weights[1], weights[0] / conv.groups, axes == 2 ? sweep(0) : Sweep(),
          sweep(axes - 1)};
}

Geometry Geometry::within(const Shape& input, const Shape& result) const {
  Geometry corner = *this;
  const bool is_product = result.size() == 2;
  if (!is_product) corner.batch = result[0];
  corner.across.input = is_product ? input[0] : input.back();
  corner.across.output = is_product ? result[0] : result.back();
  if (result.size() == 4) {
    corner.down.input = input[2];
    corner.down.output = result[2];
  }
  return corner;
}

}  // namespace outpace::cpu
