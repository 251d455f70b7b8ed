// Padding through the operators that sample an image between its pixels.

#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/regions.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

struct ResizeMethod {
  std::string mode, coordinates = "asymmetric", rounding = "floor";
};

ResizeMethod resize_method(const OpNode& node, bool is_legacy) {
  const auto text = [&](std::string_view name, const char* fallback) {
    const auto* value = node.find<std::string>(name);
    return value != nullptr ? *value : fallback;
  };
  if (is_legacy) return {text("mode", "nearest")};
  if (text("keep_aspect_ratio_policy", "stretch") != "stretch") fail_to_pad("keep_aspect_ratio_policy");
  return {text("mode", "nearest"), text("coordinate_transformation_mode", "half_pixel"),
          text("nearest_mode", "round_prefer_floor")};
}

// Where each of the live outputs lies among the live inputs, in float64 as Resize's own tables are.
Value source_coordinates(const PaddedNode& call, const std::string& kind, Size from, Size to) {
  const Value position = cast(call.padder.positions(to, 0, 1), DType::f64);
  const Value inputs = call.padder.scalar(from, DType::f64), outputs = call.padder.scalar(to, DType::f64);
  if (kind == "asymmetric") return position * inputs / outputs;
  if (kind == "align_corners") return position * (inputs - 1) / maximum(outputs - 1, 1);
  const Value center = (position + 0.5) * inputs / outputs;
  if (kind == "tf_half_pixel_for_nn") return center;
  return kind == "pytorch_half_pixel" ? zero_unless(less(1, outputs), center - 0.5) : center - 0.5;
}

Value rounded_as(const std::string& rounding, Value coordinate) {
  if (rounding == "round_prefer_floor") return map(Op::ceil, {coordinate - 0.5});
  if (rounding == "round_prefer_ceil") return map(Op::floor, {coordinate + 0.5});
  return map(rounding == "ceil" ? Op::ceil : Op::floor, {coordinate});
}

// Resizes one axis with positions and weights that the run works out.
Value resampled(const PaddedNode& call, const ResizeMethod& method, Value x, int axis, Size from, Size to) {
  const Value coordinate = source_coordinates(call, method.coordinates, from, to),
              last = call.padder.scalar(from - 1, DType::f64);
  const auto inside = [&](Value position) { return map(Op::min, {maximum(position, 0), last}); };
  const auto at = [&](Value position) { return take(x, cast(inside(position), DType::i32), axis); };
  if (method.mode == "nearest") return at(rounded_as(method.rounding, coordinate));
  if (!is_float(x.dtype()) || call.node.real("cubic_coeff_a", -0.75F) != -0.75) fail_to_pad("this mode");
  Neighbours neighbours =
      method.mode == "cubic" ? cubic_neighbours(coordinate) : linear_neighbours(inside(coordinate));
  if (method.mode != "cubic") {
    // A pixel with no weight is not read, because zero times an infinity is NaN.
    const Value is_between = less(0, neighbours[1].weight.value());
    neighbours[1].position = select(is_between, neighbours[1].position, neighbours[0].position);
    for (Neighbour& each : neighbours)
      each.weight = select(is_between, each.weight.value(), scalar_like(last, 0.5));
  }
  std::optional<Value> sum;
  for (const Neighbour& each : neighbours) {
    const Value term = at(each.position) * along_axis(cast(each.weight.value(), x.dtype()), axis, x.rank());
    sum = sum ? *sum + term : term;
  }
  return sum.value();
}

// In float32, as Resize rounds it.
Size scaled(const PaddedNode& call, Size extent, double scale) {
  if (scale == std::floor(scale) && scale * extent.highest() < (1 << 24))
    return extent * static_cast<int64_t>(scale);
  SizeAlgebra& algebra = call.padder.algebra();
  const auto applied = [&](Op op, DType operand_type, DType dtype, const Sizes& operands) {
    const std::optional<Size> result = algebra.apply(op, operand_type, dtype, operands);
    if (!result) fail_to_pad("this scale");
    return *result;
  };
  const Size exact = applied(
      Op::mul, DType::f64, DType::f64,
      {applied(Op::cast, DType::i64, DType::f64, {extent}), algebra.constant({.real = scale}, DType::f64)});
  return applied(Op::cast, DType::f32, DType::i64, {applied(Op::cast, DType::f64, DType::f32, {exact})});
}

// Where the coordinates are the same at every size, Resize works at capacity, and the padding repeats the
// live edge as clamping at the end would. Other axes are resampled afterwards.
Bindings resize_live(const PaddedNode& call) {
  const OpNode& node = call.node;
  const bool is_legacy = call.op_type == "Upsample" || node.opset() < 11;
  if (node.find<Shape>("axes") != nullptr || !node.has_input(is_legacy ? 1 : node.input_count() - 1))
    fail_to_pad("this form");
  const bool gives_sizes = !is_legacy && node.has_input(3) && element_count(node.input(3).shape()) > 0;
  Sizes extents = gives_sizes ? call.sizes(3) : Sizes();
  const Padded x = call.input(0);
  std::vector<double> scales = gives_sizes ? std::vector<double>() : node.known_reals(is_legacy ? 1 : 2);
  require((gives_sizes ? extents.size() : scales.size()) == x.extents.size(),
          "it needs a number for each axis");
  if (!gives_sizes) extents = x.extents;
  const ResizeMethod method = resize_method(node, is_legacy);
  if (method.coordinates == "tf_crop_and_resize") fail_to_pad("this mode");
  const bool stays_inside =
      method.mode == "nearest" && method.coordinates == "asymmetric" && method.rounding == "floor";
  Value repeated = x.value;
  Shape capacities = capacities_of(extents);
  Axes later;
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    const Size extent = x.extents[axis];
    if (!extent.varies() && !extents[axis].varies()) continue;
    if (!gives_sizes) {
      require(scales[axis] > 0, "the scale {} is out of range", scales[axis]);
      extents[axis] = scaled(call, extent, scales[axis]);
    }
    if (extents[axis] == extent) continue;
    for (const Size size : {extent, extents[axis]}) call.guard(at_most(call.integer(1), size));
    if (node.flag("exclude_outside") || node.flag("antialias")) fail_to_pad("this mode");
    const std::optional<Size> factor = call.padder.algebra().other_factor(extents[axis], extent);
    const bool is_whole = factor && !factor->varies();
    if (method.coordinates == "align_corners" || (gives_sizes && !is_whole)) {
      later.push_back(axis);
      capacities[axis] = x.value.extent(axis);
      if (!gives_sizes) scales[axis] = 1;
      continue;
    }
    if (!is_whole && method.coordinates == "half_pixel_symmetric") fail_to_pad("this mode");
    if (method.coordinates == "pytorch_half_pixel") call.guard(at_most(call.integer(2), extents[axis]));
    if (!stays_inside)
      repeated =
          take(repeated, map(Op::min, {call.padder.positions(extent, 0, 1), call.padder.scalar(extent - 1)}),
               axis);
  }
  const OpNode resized =
      gives_sizes ? node.with_input(3, integer_vector(node.builder(), capacities))
                  : node.with_input(is_legacy ? 1 : 2, constant_vector(node.builder(), DType::f32, scales));
  Value y = call.as(resized).at_capacity({repeated})[0];
  for (const int axis : later) y = resampled(call, method, y, axis, x.extents[axis], extents[axis]);
  return call.results_like({y}, extents);
}

LiveExtents live_extents(const PaddedNode& call, const Padded& image) {
  LiveExtents live;
  for (int axis = 2; axis < image.value.rank(); ++axis) {
    const Size extent = image.extents[axis];
    call.require_some(extent);
    live.push_back(extent.varies() ? std::optional(call.padder.scalar(extent)) : std::nullopt);
  }
  return live;
}

Bindings region_align_live(const PaddedNode& call) {
  require_rank(call.input(0).value, 4, "the input");
  require_rank(call.input(1).value, 2, "the regions");
  require_rank(call.input(2).value, 1, "the batch indices");
  require_static(call.input(0), {1});
  require_static(call.input(1), {1});
  const Size count = call.unify(call.input(1).extents[0], call.input(2).extents[0]);
  const Padded x = call.input(0);
  const Value regions = call.padder.masked({call.input(1).value, {count, call.input(1).extents[1]}}, {0}, 0);
  const Padded images{Padder::fitted(call.input(2).value, {count}), {count}};
  const Value indices = x.extents[0].varies() ? live_indices(call, images, x.extents[0],
                                                             /*may_be_negative=*/false, "batch index")
                                              : call.padder.masked(images, {0}, 0);
  const Value y = region_align(call.node.with_inputs({x.value, regions, indices}), live_extents(call, x));
  return call.result(y, joined_sizes({count}, call.padder.constants(y.shape()), 1));
}

Bindings grid_sample_live(const PaddedNode& call) {
  require(call.input(0).value.rank() > 2 && call.input(1).value.rank() == call.input(0).value.rank(),
          "the grid does not fit the input");
  const Size batch = call.unify(call.input(0).extents[0], call.input(1).extents[0]);
  Padded x = call.input(0), grid = call.input(1);
  require_static(grid, {grid.value.rank() - 1});
  x.extents[0] = grid.extents[0] = batch;
  const OpNode node =
      call.node.with_inputs({Padder::fitted(x.value, x.extents), Padder::fitted(grid.value, grid.extents)});
  Sizes extents = joined_sizes({batch, x.extents[1]}, grid.extents, 1);
  extents.pop_back();
  return call.result(grid_sample(node, live_extents(call, x)), extents);
}

}  // namespace

PaddingRules resizing_padding_rules() {
  return {
      {"GridSample", {grid_sample_live}},
      {"Resize", {resize_live, {3}}},
      {"RoiAlign", {region_align_live}},
      {"Upsample", {resize_live}},
  };
}

}  // namespace outpace::onnx
