// Moves the pads, crops and batch shuffles around a convolution into its own attributes.

#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/factors.h"
#include "passes/rule.h"
#include "passes/slicing.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int kFirstSpatialAxis = 2;

Proposal pad_into_conv(Rewrite& rewrite, Value root) {
  Value padded = root.input(0);
  Axes order(root.rank());
  std::iota(order.begin(), order.end(), 0);
  if (padded.kind() == Kind::permute) {
    order = attributes_of<Permute>(padded).order;
    padded = padded.input(0);
  }
  if (padded.kind() != Kind::pad) return std::nullopt;
  if (number_of(padded.input(1)) != 0.0) return rewrite.decline("the padding is not with zeros");
  auto geometry = attributes_of<Conv>(root);
  auto [before, after] = attributes_of<Pad>(padded);
  for (int axis = kFirstSpatialAxis; axis < root.rank(); ++axis) {
    geometry.pads_before[axis - kFirstSpatialAxis] += std::exchange(before[order[axis]], 0);
    geometry.pads_after[axis - kFirstSpatialAxis] += std::exchange(after[order[axis]], 0);
  }
  return conv(permute(pad(padded.input(0), before, after, padded.input(1)), order), root.input(1), geometry);
}

// A convolution need not compute the border that a crop throws away, as far as that came from padding.
Proposal crop_into_conv(Rewrite& rewrite, Value root) {
  if (root.input(0).kind() != Kind::conv) return std::nullopt;
  const Value full = root.input(0);
  if (!rewrite.has_one_use(full)) return std::nullopt;
  auto geometry = attributes_of<Conv>(full);
  Box box = box_of(root);
  for (int axis = kFirstSpatialAxis; axis < root.rank(); ++axis) {
    if (box.steps[axis] != 1) continue;
    const int spatial = axis - kFirstSpatialAxis;
    const int64_t stride = geometry.strides[spatial];
    const int64_t unused = full.extent(axis) - box.starts[axis] - box.shape[axis];
    const int64_t from_front = std::min(box.starts[axis], geometry.pads_before[spatial] / stride);
    geometry.pads_before[spatial] -= from_front * stride;
    geometry.pads_after[spatial] -= std::min(unused, geometry.pads_after[spatial] / stride) * stride;
    box.starts[axis] -= from_front;
  }
  return sliced(conv(full.input(0), full.input(1), geometry), box);
}

// A convolution's batch axis as several, some of which hold the phases of a spatial axis.
struct Phases {
  Shape batch;   // the extents that make up the batch axis
  Axes of_axis;  // for each spatial axis, its entry in `batch`
  Shape rates;   // for each spatial axis, that entry's extent
};

bool has_axis(Value base, Factor whole) {
  const Shape shape = base.shape(), strides = row_major_strides(shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == whole.extent && strides[axis] == whole.stride) return true;
  }
  return false;
}

// Finds the loops of the batch axis that, together with a spatial axis, walk one axis of the source.
std::optional<Phases> find_phases(Value x, const Conv& geometry) {
  const Rearrangement source = trace_rearrangement(x);
  const auto axes = split_into_axes(source.loops, x.shape());
  if (!axes) return std::nullopt;
  const Factors& batch = (*axes)[0];
  Phases phases;
  for (const Factor loop : batch) phases.batch.push_back(loop.extent);
  for (int axis = kFirstSpatialAxis; axis < x.rank(); ++axis) {
    const Factors& own = (*axes)[axis];
    const auto is_phase = [&](Factor loop) {
      return own.size() == 1 && geometry.strides[axis - kFirstSpatialAxis] == 1 &&
             loop.extent * loop.stride == own[0].stride &&
             has_axis(source.base, {loop.extent * own[0].extent, loop.stride});
    };
    const auto phase = std::ranges::find_if(batch, is_phase);
    phases.of_axis.push_back(
        static_cast<int>(phase == batch.end() ? std::ssize(phases.batch) : phase - batch.begin()));
    if (phase == batch.end()) phases.batch.push_back(1);
    phases.rates.push_back(phases.batch[phases.of_axis.back()]);
  }
  return element_count(phases.rates) > 1 ? std::optional(phases) : std::nullopt;
}

// `shape` with its batch axis split up.
Shape with_phase_axes(const Shape& shape, const Phases& phases) {
  Shape split = phases.batch;
  split.insert(split.end(), shape.begin() + 1, shape.end());
  return split;
}

// The order of those axes that puts each phase just inside its spatial axis.
Axes interleaving(const Phases& phases) {
  const int channel = static_cast<int>(phases.batch.size());
  Axes order;
  for (int axis = 0; axis <= channel; ++axis) {
    if (std::ranges::count(phases.of_axis, axis) == 0) order.push_back(axis);
  }
  for (int spatial = 0; spatial < phases.of_axis.size(); ++spatial) {
    order.insert(order.end(), {channel + 1 + spatial, phases.of_axis[spatial]});
  }
  return order;
}

// Convolving each phase of an image on its own is a dilated convolution of the image. This undoes the
// shuffle before the convolution and redoes it after, and both then cancel against the model's own.
Proposal space_to_batch(Rewrite& /*rewrite*/, Value root) {
  const Value x = root.input(0);
  auto geometry = attributes_of<Conv>(root);
  const std::optional<Phases> phases = find_phases(x, geometry);
  if (!phases) return std::nullopt;
  Shape image = x.shape();
  for (size_t spatial = 0; spatial < phases->rates.size(); ++spatial) {
    const int64_t rate = phases->rates[spatial];
    image[0] /= rate;
    image[kFirstSpatialAxis + spatial] *= rate;
    geometry.dilations[spatial] *= rate;
    geometry.pads_before[spatial] *= rate;
    geometry.pads_after[spatial] *= rate;
  }
  const Axes order = interleaving(*phases);
  const Value whole = reshape(permute(reshape(x, with_phase_axes(x.shape(), *phases)), order), image);
  const Value dilated = conv(spell(trace_rearrangement(whole), image), root.input(1), geometry);
  const Shape interleaved = permuted(with_phase_axes(root.shape(), *phases), order);
  return reshape(permute(reshape(dilated, interleaved), inverse_of(order)), root.shape());
}

}  // namespace

Family convolution_rules() {
  return {"convolution",
          {{"space-to-batch", space_to_batch, Roots(Kind::conv)},
           {"pad-into-conv", pad_into_conv, Roots(Kind::conv)},
           {"crop-into-conv", crop_into_conv, Roots(Kind::slice)}}};
}

}  // namespace outpace::passes
