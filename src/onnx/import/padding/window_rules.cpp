// Padding through convolutions, pools and other sliding windows.

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/sliding.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

// With a stride, the pads that auto_pad implies depend on the size, so they are put in beforehand.
Padded padded_to_same(const PaddedNode& call, Padded x, const Sliding& sliding, int axis, double fill) {
  const Size extent = x.extents[axis + 2];
  const int64_t stride = sliding.strides[axis];
  const Size beyond_last_start = call.padder.algebra().of(Op::rem, {extent - 1, call.integer(stride)}) + 1;
  const Size total = greatest(call.integer(sliding.reach(axis)) - beyond_last_start, call.integer(0));
  const Size less = total / 2, more = (total + 1) / 2;
  const bool is_upper = sliding.auto_pad == "SAME_UPPER";
  return padded_along(call, x, axis + 2, is_upper ? less : more, is_upper ? more : less,
                      scalar_like(x.value, fill));
}

// A window that hangs over the live edge must find there what it would find beyond the end: `fill`.
Padded slid_over(const PaddedNode& call, const Shape& taps, double fill) {
  Padded x = call.input(0);
  require_static(x, {1});
  Sliding sliding = sliding_over(call.node, x.value, taps);
  const bool rounds_up = call.op_type != "Conv" && call.node.flag("ceil_mode");
  Sizes extents = x.extents;
  Axes overhanging;
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    Size& extent = extents[axis + 2];
    if (!extent.varies()) continue;
    call.require_some(extent);
    const int64_t stride = sliding.strides[axis];
    if (sliding.pads_to_same() && stride > 1) {
      if (call.op_type == "AveragePool" || rounds_up) fail_to_pad("auto_pad with a stride");
      x = padded_to_same(call, x, sliding, axis, fill);
      sliding.before[axis] = sliding.after[axis] = 0;
      extent = (extent + (stride - 1)) / stride;
      // Exactly as much as the windows at capacity read.
      x.extents[axis + 2] = call.integer((extent.capacity() - 1) * stride + sliding.reach(axis));
      x.value = Padder::fitted(x.value, x.extents);
      continue;
    }
    // Winograd's method mixes neighbouring windows, so what the padding holds would change last digits.
    const bool may_mix = call.op_type == "Conv" && sliding.rank() > 1 && taps[axis] > 1;
    if (sliding.after[axis] > 0 || may_mix || rounds_up) overhanging.push_back(axis + 2);
    const Size room = extent + (sliding.before[axis] + sliding.after[axis] - sliding.reach(axis));
    call.guard(at_most(call.integer(0), room));
    const Size starts_in_input = (extent + (sliding.before[axis] + stride - 1)) / stride;
    extent = (greatest(room, call.integer(0)) + (rounds_up ? 2 * stride - 1 : stride)) / stride;
    if (rounds_up) extent = least(extent, starts_in_input);
  }
  const Attribute explicit_pads = std::string("NOTSET"), pads = joined({sliding.before, sliding.after});
  const OpNode node = call.node.with_attribute("auto_pad", explicit_pads).with_attribute("pads", pads);
  const Value y = call.as(node).at_capacity({call.padder.masked(x, overhanging, fill)})[0];
  for (int axis = 1; axis < y.rank(); ++axis) {
    if (!call.input(0).extents[axis].varies()) extents[axis] = call.integer(y.extent(axis));
  }
  return {y, extents};
}

Bindings conv_live(const PaddedNode& call) {
  const Padded weights = call.input(1);
  require_static(weights, padded_axes(weights));
  return {call.padder.bound(slid_over(call, taps_of(call.node, weights.value), 0))};
}

Bindings max_pool_live(const PaddedNode& call) {
  if (call.node.has_output(1)) fail_to_pad("the output of indices");
  return {call.padder.bound(slid_over(call, call.node.required<Shape>("kernel_shape"), -kInfinity))};
}

// A window over the live edge has been divided by the number of elements that it has at the capacity.
Bindings average_pool_live(const PaddedNode& call) {
  const Shape& taps = call.node.required<Shape>("kernel_shape");
  Padded y = slid_over(call, taps, 0);
  const Padded x = call.input(0);
  const Sliding sliding = sliding_over(call.node, x.value, taps);
  const bool counts_pads = call.node.flag("count_include_pad");
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    const Size extent = x.extents[axis + 2];
    const bool is_cut_short = call.node.flag("ceil_mode") || (!counts_pads && sliding.after[axis] > 0);
    if (!extent.varies() || !is_cut_short) continue;
    if (sliding.dilations[axis] > 1) fail_to_pad("a dilated mean at the edge");
    const Value start =
        iota(call.node.builder(), y.value.extent(axis + 2), axis + 2, y.value.rank(), DType::i32) *
            static_cast<double>(sliding.strides[axis]) -
        static_cast<double>(sliding.before[axis]);
    const auto counted = [&](Size size) {
      const Value end = map(Op::min, {start + static_cast<double>(taps[axis]),
                                      call.padder.scalar(size + (counts_pads ? sliding.after[axis] : 0))});
      return cast(maximum(end - (counts_pads ? start : maximum(start, 0)), 1), DType::f32);
    };
    y.value = y.value * cast(counted(call.integer(extent.capacity())) / counted(extent), y.value.dtype());
  }
  return {call.padder.bound(y)};
}

// Each input that is missing from the capacity takes one stride off the result.
Bindings transposed_conv_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  require_static(x, {1});
  const Axes space = axes_between(2, x.value.rank());
  if (call.node.find<Shape>("output_shape") != nullptr) require_static(x, space);
  for (const int axis : space) call.require_some(x.extents[axis]);
  const Value y = call.at_capacity({call.padder.masked(x, space, 0)})[0];
  const Sliding sliding = read_sliding(call.node, taps_of(call.node, call.node.input(1)));
  Sizes extents = call.padder.constants(y.shape());
  extents[0] = x.extents[0];
  for (const int axis : space)
    extents[axis] = extents[axis] + (x.extents[axis] - x.value.extent(axis)) * sliding.strides[axis - 2];
  return call.result(y, extents);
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

Bindings space_to_depth_live(const PaddedNode& call) {
  Padded x = call.input(0);
  require_rank(x.value, 4, "the input");
  require_static(x, {1});
  const int64_t block = call.node.required<int64_t>("blocksize");
  require(block > 0, "blocksize must be positive");
  Sizes extents = x.extents;
  for (const int axis : {2, 3}) {
    extents[axis] = x.extents[axis] / block;
    call.guard(call.padder.algebra().of(Op::equal, {extents[axis] * block, x.extents[axis]}));
    x.extents[axis] = call.integer(extents[axis].capacity() * block);
  }
  return call.results_like(call.at_capacity({Padder::fitted(x.value, x.extents)}), extents);
}

Bindings short_time_transform_live(const PaddedNode& call) {
  const OpNode& node = call.node;
  const Padded x = call.input(0);
  require_static(x, axes_between(node.has_input(2) || node.has_input(3) ? 2 : 1, x.value.rank()));
  const Value y = call.at_capacity({x.value})[0];
  Sizes extents = call.padder.constants(y.shape());
  extents[0] = x.extents[0];
  if (x.extents[1].varies()) {
    const Size room = x.extents[1] - (node.has_input(3) ? node.known_integer(3) : node.input(2).extent(0));
    call.guard(at_most(call.integer(0), room));
    extents[1] = greatest(room, call.integer(0)) / node.known_integer(1) + 1;
  }
  return call.result(y, extents);
}

}  // namespace

PaddingRules window_padding_rules() {
  return {
      {"AveragePool", {average_pool_live}},
      {"Conv", {conv_live}},
      {"ConvTranspose", {transposed_conv_live}},
      {"DepthToSpace", {depth_to_space_live}},
      {"LRN", {by_channels}},
      {"MaxPool", {max_pool_live}},
      {"STFT", {short_time_transform_live}},
      {"SpaceToDepth", {space_to_depth_live}},
  };
}

}  // namespace outpace::onnx
