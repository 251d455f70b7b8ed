// Padding through convolutions, pools and resizing.

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/sliding.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

// A window that hangs over the live edge must find there what it would find beyond the end: `fill`.
Bindings slid_over(const PaddedNode& call, const Shape& taps, double fill, bool may_overhang = true) {
  const Padded x = call.input(0);
  require_static(x, {1});
  const Sliding sliding = sliding_over(call.node, x.value, taps);
  Sizes extents = x.extents;
  Axes overhanging;
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    Size& extent = extents[axis + 2];
    if (!extent.varies()) continue;
    const int64_t stride = sliding.strides[axis];
    if (sliding.pads_to_same() && stride > 1) fail_to_pad("auto_pad with a stride");
    if (call.node.flag("ceil_mode") && stride > 1) fail_to_pad("ceil_mode");
    if (sliding.after[axis] > 0 && !may_overhang) fail_to_pad("a mean that leaves out the pads");
    // Winograd's method mixes neighbouring windows, so what the padding holds would change last digits.
    const bool may_mix = call.op_type == "Conv" && sliding.rank() > 1 && taps[axis] > 1;
    if (sliding.after[axis] > 0 || may_mix) overhanging.push_back(axis + 2);
    const Size room = extent + (sliding.before[axis] + sliding.after[axis] - sliding.reach(axis));
    call.guard(at_most(call.integer(0), room));
    extent = (greatest(room, call.integer(0)) + stride) / stride;
  }
  const Value y = call.at_capacity({call.padder.masked(x, overhanging, fill)})[0];
  for (int axis = 1; axis < y.rank(); ++axis) {
    if (!x.extents[axis].varies()) extents[axis] = call.integer(y.extent(axis));
  }
  return call.result(y, extents);
}

Bindings conv_live(const PaddedNode& call) {
  const Padded weights = call.input(1);
  require_static(weights, padded_axes(weights));
  return slid_over(call, taps_of(call.node, weights.value), 0);
}

Bindings max_pool_live(const PaddedNode& call) {
  if (call.node.has_output(1)) fail_to_pad("the output of indices");
  return slid_over(call, call.node.required<Shape>("kernel_shape"), -kInfinity);
}

Bindings average_pool_live(const PaddedNode& call) {
  return slid_over(call, call.node.required<Shape>("kernel_shape"), 0, call.node.flag("count_include_pad"));
}

// Each input that is missing from the capacity takes one stride off the result.
Bindings transposed_conv_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  require_static(x, {1});
  const Axes space = axes_between(2, x.value.rank());
  if (call.node.find<Shape>("output_shape") != nullptr) require_static(x, space);
  const Value y = call.at_capacity({call.padder.masked(x, space, 0)})[0];
  const Sliding sliding = read_sliding(call.node, taps_of(call.node, call.node.input(1)));
  Sizes extents = call.padder.constants(y.shape());
  extents[0] = x.extents[0];
  for (const int axis : space)
    extents[axis] = extents[axis] + (x.extents[axis] - x.value.extent(axis)) * sliding.strides[axis - 2];
  return call.result(y, extents);
}

// Only a whole factor is sure to give the same coordinates at every size. The padding repeats the live edge,
// as clamping at the end would.
Bindings resize_live(const PaddedNode& call) {
  const OpNode& node = call.node;
  const bool is_legacy = call.op_type == "Upsample" || node.opset() < 11;
  if (node.find<Shape>("axes") != nullptr || !node.has_input(is_legacy ? 1 : node.input_count() - 1))
    fail_to_pad("this form");
  const bool gives_sizes = !is_legacy && node.has_input(3) && element_count(node.input(3).shape()) > 0;
  Sizes extents = gives_sizes ? call.sizes(3) : Sizes();
  const Padded x = call.input(0);
  const std::vector<double> scales =
      gives_sizes ? std::vector<double>() : node.known_reals(is_legacy ? 1 : 2);
  require((gives_sizes ? extents.size() : scales.size()) == x.extents.size(),
          "it needs a number for each axis");
  if (!gives_sizes) extents = x.extents;
  const auto text = [&](std::string_view name, const char* fallback) {
    const auto* value = node.find<std::string>(name);
    return value != nullptr ? *value : fallback;
  };
  const std::string coordinates = text("coordinate_transformation_mode", "half_pixel");
  const bool stays_inside =
      text("mode", "nearest") == "nearest" &&
      (is_legacy || (coordinates == "asymmetric" && text("nearest_mode", "") == "floor"));
  if (coordinates == "tf_crop_and_resize" || text("keep_aspect_ratio_policy", "stretch") != "stretch")
    fail_to_pad("this mode");
  Value repeated = x.value;
  Shape capacities = capacities_of(extents);
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    const Size extent = x.extents[axis];
    if (!extent.varies() && !extents[axis].varies()) continue;
    const double factor = gives_sizes ? std::round(extents[axis].highest() / extent.highest()) : scales[axis];
    if (!extent.varies() || factor < 1 || factor != std::floor(factor) || factor > INT32_MAX)
      fail_to_pad("a factor that is not whole");
    const Size grown = extent * static_cast<int64_t>(factor);
    if (gives_sizes) call.guard(call.padder.algebra().of(Op::equal, {grown, extents[axis]}));
    extents[axis] = grown;
    capacities[axis] = x.value.extent(axis) * static_cast<int64_t>(factor);
    if (factor == 1) continue;
    if (coordinates == "align_corners" || node.flag("exclude_outside") || node.flag("antialias"))
      fail_to_pad("this mode");
    if (!stays_inside)
      repeated =
          take(repeated, map(Op::min, {call.padder.positions(extent, 0, 1), call.padder.scalar(extent - 1)}),
               axis);
  }
  const OpNode resized = gives_sizes ? node.with_input(3, integer_vector(node.builder(), capacities)) : node;
  return call.results_like(call.as(resized).at_capacity({repeated}), extents);
}

Bindings depth_to_space_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  const Value y = call.at_capacity({x.value})[0];
  require_static(x, {1});
  const int64_t block = call.node.required<int64_t>("blocksize");
  return call.result(y,
                     {x.extents[0], call.integer(y.extent(1)), x.extents[2] * block, x.extents[3] * block});
}

Bindings by_channels(const PaddedNode& call) { return call.along_static({1}); }

// Only the batch may vary.
Bindings by_examples(const PaddedNode& call) {
  return call.along_static(axes_between(1, call.input(0).value.rank()));
}

}  // namespace

PaddingRules window_padding_rules() {
  return {
      {"AveragePool", {average_pool_live}},
      {"Conv", {conv_live}},
      {"ConvTranspose", {transposed_conv_live}},
      {"DepthToSpace", {depth_to_space_live}},
      {"GroupNormalization", {by_examples}},
      {"LRN", {by_channels}},
      {"MaxPool", {max_pool_live}},
      {"Resize", {resize_live, {3}}},
      {"SpaceToDepth", {by_examples}},
      {"Upsample", {resize_live}},
  };
}

}  // namespace outpace::onnx
