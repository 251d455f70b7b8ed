#include <algorithm>
#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/regions.h"
#include "onnx/import/ops/table.h"

// Plug-ins that read feature maps at coordinates that are computed at run time.
namespace outpace::onnx {
namespace {

// PyTorch's numbers for the modes.
Value grid_sampler(const OpNode& node) {
  const auto named = [&](std::string_view name, const std::vector<std::string>& modes) -> Attribute {
    const int64_t number = node.integer(name, 0);
    require(number >= 0 && number < std::ssize(modes), "{} is {}, which is out of range", name, number);
    return modes[number];
  };
  const Attribute mode = named("interpolation_mode", {"linear", "nearest", "cubic"});
  const Attribute padding = named("padding_mode", {"zeros", "border", "reflection"});
  return grid_sample(node.with_attribute("mode", mode).with_attribute("padding_mode", padding), {});
}

Value as_deform_conv(const OpNode& node, Bindings inputs) {
  const auto either = [&](std::string_view name, std::string_view other_name) -> Attribute {
    return node.integer(name, node.integer(other_name, 1));
  };
  // MMDeploy gives an axis's padding once, or twice in a row.
  const Shape padding = node.integers("padding", {0, 0});
  require(padding.size() == 2 || padding.size() == 4, "padding has {} elements, not 2 or 4", padding.size());
  const Attribute pads = Shape{padding.front(), padding.back(), padding.front(), padding.back()};
  const Attribute strides = node.integers("stride", {1, 1}), dilations = node.integers("dilation", {1, 1});
  const Attribute groups = either("groups", "group"), sets = either("deform_groups", "deformable_group");
  return as_standard("DeformConv", node.with_inputs(std::move(inputs))
                                       .with_attribute("pads", pads)
                                       .with_attribute("strides", strides)
                                       .with_attribute("dilations", dilations)
                                       .with_attribute("group", groups)
                                       .with_attribute("offset_group", sets));
}

Value deform_conv(const OpNode& node) {
  for (const char* name : {"bias", "im2col_step"}) node.ignore(name);
  return as_deform_conv(node, {node.input(0), node.input(2), node.input(1)});
}

Value modulated_deform_conv(const OpNode& node) {
  return as_deform_conv(node, {node.input(0), node.input(3), node.input(1), node.binding(4), node.input(2)});
}

// Each query adds up weighted samples, at some points of each level of a pyramid whose pixels lie in one
// list. The samples are [image, query, head, level, point, channel], and the result has no level or point.
Value deformable_attention(const OpNode& node) {
  node.ignore("im2col_step");
  const Value pixels = node.input(0), locations = widened(node.input(3)), weights = widened(node.input(4));
  require_rank(pixels, 4, "the values");
  require_rank(weights, 5, "the weights");
  const int64_t levels = weights.extent(3);
  require(locations.shape() == joined({weights.shape(), {2}}), "the locations do not fit the weights");
  require(weights.extent(0) == pixels.extent(0) && weights.extent(2) == pixels.extent(2),
          "the weights do not fit the values");
  require(node.input(1).shape() == Shape{levels, 2} && node.input(2).shape() == Shape{levels},
          "each of the {} levels needs a height, a width and a start", levels);
  const auto by_level = [&](Value x) { return along_axis(cast(x, locations.dtype()), 3, 6); };
  const Value height = by_level(element_at(node.input(1), 1, 0)),
              width = by_level(element_at(node.input(1), 1, 1));
  const Value start = by_level(node.input(2));
  check_never(node, less(start, 0) | less(static_cast<double>(pixels.extent(1)), start + height * width),
              "a level lies outside the values");
  const auto neighbours = [&](int index, Value extent) {
    return with_zeros_outside(linear_neighbours(slice_axis(locations, 5, index, 1) * extent - 0.5), extent);
  };
  Neighbours corners;
  for (const Neighbour& row : neighbours(1, height)) {
    for (const Neighbour& column : neighbours(0, width)) {
      corners.push_back({start + row.position * width + column.position, *row.weight * *column.weight,
                         *row.inside & *column.inside});
    }
  }
  const Sampler sampler = {
      permute(pixels, {0, 2, 3, 1}), {0, 2, 5}, {}, joined({weights.shape(), {pixels.extent(3)}})};
  const Value sums = reduce(Op::add, sampler.sample({corners}) * insert_axis(weights, 5), {3, 4});
  return cast(drop_axes(sums, {3, 4}), pixels.dtype());
}

Value deformable_attention_with_joined_heads(const OpNode& node) {
  const Value heads = deformable_attention(node);
  return reshape(heads, {heads.extent(0), heads.extent(1), heads.extent(2) * heads.extent(3)});
}

// From rows of an image's number and two corners, which are not scaled yet.
Alignment alignment_of(const OpNode& node, Value regions, Value x, bool averages) {
  require_rank(x, 4, "the input");
  require(regions.rank() == 2 && regions.extent(1) == 5, "a region must be 5 numbers");
  const Value images = cast(element_at(regions, 1, 0), DType::i64);
  return {.corners = widened(slice_axis(regions, 1, 1, 4)),
          .images = checked_range(node, images, 0, x.extent(0) - 1, "batch index"),
          .height = node.integer("output_height", 7),
          .width = node.integer("output_width", 7),
          .ratio = node.integer("sampling_ratio", 2),
          .is_centered = node.flag("aligned"),
          .pooling = averages ? Pooling::average : Pooling::largest_sample};
}

Value roi_align(const OpNode& node) {
  Alignment alignment =
      alignment_of(node, node.input(1), node.input(0), node.choice("mode", {"avg", "max"}) == "avg");
  alignment.corners = alignment.corners * node.real("spatial_scale", 1);
  return aligned_regions(node, node.input(0), alignment);
}

// Each region is taken from the level that suits its size. The levels are laid one below another in one map.
Value multi_level_roi_align(const OpNode& node) {
  const auto& strides = node.required<std::vector<float>>("featmap_strides");
  const int levels = node.input_count() - 1;
  require(levels > 0 && levels <= std::ssize(strides), "each feature map needs a stride");
  Alignment alignment = alignment_of(node, node.input(0), node.input(1), node.integer("pool_mode", 0) != 0);
  Value first = slice_axis(alignment.corners, 1, 0, 2), second = slice_axis(alignment.corners, 1, 2, 2);
  const Value side = map(Op::sqrt, {reduce(Op::mul, second - first, {1})});
  const Value coarseness = side / static_cast<double>(node.integer("finest_scale", 56)) + 1e-6;
  if (const double factor = node.real("roi_scale_factor", -1); factor > 0) {
    const Value centre = (first + second) * 0.5, reach = (second - first + 1) * (factor / 2) - 0.5;
    first = centre - reach;
    second = centre + reach;
  }

  int64_t widest = 0, rows = 0;
  for (int level = 0; level < levels; ++level) {
    require_rank(node.input(1 + level), 4, "a feature map");
    widest = std::max(widest, node.input(1 + level).extent(3));
  }
  std::vector<Value> maps;
  std::vector<double> heights, widths, tops, scales;
  Value level_of = filled(node.builder(), DType::i64, side.shape(), 0);
  for (int level = 0; level < levels; ++level) {
    const Value x = node.input(1 + level);
    maps.push_back(pad_axis(x, 3, 0, widest - x.extent(3)));
    heights.push_back(static_cast<double>(x.extent(2)));
    widths.push_back(static_cast<double>(x.extent(3)));
    tops.push_back(static_cast<double>(std::exchange(rows, rows + x.extent(2))));
    scales.push_back(1 / strides[level]);
    if (level > 0)
      level_of = level_of + cast(less_equal(scalar_like(side, std::exp2(level)), coarseness), DType::i64);
  }
  const auto of_region = [&](const std::vector<double>& by_level) {
    return take(constant_vector(node.builder(), side.dtype(), by_level), level_of, 0);
  };
  alignment.corners = concat({first, map(Op::max, {first, second})}, 1) * of_region(scales);
  alignment.live = {of_region(heights), of_region(widths)};
  alignment.top = of_region(tops);
  return aligned_regions(node, concat(maps, 2), alignment);
}

}  // namespace

OpTable plugin_sampling_ops() {
  return {{"MMCVDeformConv2d", deform_conv},
          {"MMCVModulatedDeformConv2d", modulated_deform_conv},
          {"MMCVMultiLevelRoiAlign", multi_level_roi_align},
          {"MMCVMultiScaleDeformableAttention", deformable_attention_with_joined_heads},
          {"MMCVRoiAlign", roi_align},
          {"ModulatedDeformConv2d", modulated_deform_conv},
          {"MultiscaleDeformableAttnPlugin_TRT", deformable_attention},
          {"grid_sampler", grid_sampler}};
}

}  // namespace outpace::onnx
