#include "cuda/lower/planar.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace outpace::cuda {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 30;

PlanarConv::Axis axis_of(const Step& step, int spatial) {
  if (spatial < 0) return {};
  const Conv& conv = std::get<Conv>(step.attributes);
  const int64_t taps = step.operands[1].shape[spatial + 2];
  return {step.operands[0].shape[spatial + 2],
          step.region.extents[spatial + 2],
          taps,
          conv.strides[spatial],
          taps == 1 ? 1 : conv.dilations[spatial],
          conv.pads_before[spatial],
          conv.pads_after[spatial]};
}

}  // namespace

PlanarConv planar_form(const Plan& plan, const Step& step) {
  const View& input = step.operands[0];
  const View& weights = step.operands[1];
  const int rank = step.region.rank();
  PlanarConv conv{.dtype = dtype_of(plan, input),
                  .is_float8 = step.multiplies_float8,
                  .pair_distance = distance_of_pairs(step.region),
                  .weights = weights};
  if (step.kind == StepKind::matmul) {
    conv.x.input = conv.x.output = input.shape[0];
    conv.channels = input.shape[1];
    conv.filters = weights.shape[1];
    conv.pitch = input.strides[0];
    conv.weights.strides = {weights.strides[1], 0, 0, 0, weights.strides[0]};
  } else {
    conv.images = input.shape[0];
    conv.groups = std::get<Conv>(step.attributes).groups;
    conv.channels = weights.shape[1];
    conv.filters = weights.shape[0] / conv.groups;
    conv.pitch = input.strides.back();
    conv.z = axis_of(step, rank - 5);
    if (!conv.has_depth()) conv.images *= std::exchange(conv.z, {}).input;
    conv.y = axis_of(step, rank - 4);
    conv.x = axis_of(step, rank - 3);
    conv.weights.strides = {weights.strides[0], 0, 0, 0, weights.strides[1]};
    std::copy_backward(weights.strides.begin() + 2, weights.strides.end(), conv.weights.strides.end() - 1);
  }
  conv.weights.shape = {conv.groups * conv.filters, conv.z.taps, conv.y.taps, conv.x.taps, conv.channels};
  return conv;
}

bool has_countable_pixels(const PlanarConv& conv) {
  return std::max(conv.pixels(), conv.images * conv.z.input * conv.y.input * conv.x.input) <= kMostPixels;
}

std::optional<PlanarConv> as_planar_conv(const Plan& plan, const Step& step) {
  const int rank = step.region.rank();
  const bool has_form =
      step.kind == StepKind::conv ? rank >= 3 && rank <= 5 : step.kind == StepKind::matmul && rank == 2;
  if (!has_form || is_constant(plan, step.operands[0]) || !is_constant(plan, step.operands[1]))
    return std::nullopt;
  PlanarConv conv = planar_form(plan, step);
  return has_countable_pixels(conv) ? std::optional(std::move(conv)) : std::nullopt;
}

EpilogueCode emit_planar_epilogue(const Step& step, int64_t groups, int lanes, KernelWriter& kernel) {
  const Region epilogue = in_pairs(step.region);
  Shape pixel_shape = epilogue.extents;
  const int64_t filters = pixel_shape[1] / groups;
  pixel_shape.erase(pixel_shape.begin() + 1);
  const Shape extents = {groups, element_count(pixel_shape), filters};
  const std::vector<Index> loops = loop_variables(extents);
  std::vector<Index> coordinates = unflatten(loops[1], pixel_shape);
  coordinates.insert(coordinates.begin() + 1, loops[0] * filters + loops[2]);
  return emit_epilogue(epilogue, extents, coordinates, distance_of_pairs(epilogue) > 0 ? lanes / 2 : lanes,
                       kernel);
}

Constants planar_constants(const PlanarConv& conv, KernelWriter& kernel) {
  Constants constants;
  constants.divisor("height", conv.y.output, kernel).divisor("width", conv.x.output, kernel);
  constants.set("kTapsY", conv.y.taps).set("kTapsX", conv.x.taps);
  constants.set("kStrideY", conv.y.stride).set("kStrideX", conv.x.stride);
  constants.set("kDilationY", conv.y.dilation).set("kDilationX", conv.x.dilation);
  // Padding of the kind "same" depends on the input's size.
  constants.size("pad_y", conv.y.pad_before, kernel).size("pad_x", conv.x.pad_before, kernel);
  constants.size("backwards", kernel.tactic().step().backwards, kernel);
  return constants;
}

void set_depth_constants(Constants& constants, const PlanarConv& conv, KernelWriter& kernel) {
  constants.set("kHasDepth", conv.has_depth()).set("kTapsZ", conv.z.taps);
  constants.set("kStrideZ", conv.z.stride).set("kDilationZ", conv.z.dilation);
  if (!conv.has_depth()) return;
  constants.divisor("depth", conv.z.output, kernel).size("pad_z", conv.z.pad_before, kernel);
}

void set_input_extents(Constants& constants, const PlanarConv& conv, int64_t pitch, KernelWriter& kernel) {
  constants.size("input_width", conv.x.input, kernel).size("input_height", conv.y.input, kernel);
  constants.size("input_depth", conv.z.input, kernel).size("pitch", pitch, kernel, "i64");
}

std::string set_plain_sums(Constants& constants, const PlanarConv& conv, const View& input,
                           const View& weights, KernelWriter& kernel) {
  constants.set("kGroupChannels", conv.channels / conv.bundle)
      .set("kGroupFilters", conv.filters / conv.bundle);
  const std::string first = kernel.pointer(input);
  return fmt::format("{{{}, {}}}", first, kernel.pointer(weights));
}

}  // namespace outpace::cuda
