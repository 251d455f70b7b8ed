#include "onnx/import/ops/transposed_convolution.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/sliding.h"

namespace outpace::onnx {
namespace {

// The result's spatial extents. Where those are prescribed, the padding follows from them.
Shape transposed_sizes(const OpNode& node, Sliding& sliding) {
  const Value x = node.input(0);
  const int rank = sliding.rank();
  const Shape extra = node.integers("output_padding", Shape(rank, 0));
  Shape prescribed = node.integers("output_shape", {});
  if (prescribed.size() == rank + 2) prescribed.erase(prescribed.begin(), prescribed.begin() + 2);
  require(extra.size() == rank && (prescribed.empty() || prescribed.size() == rank),
          "output_padding and output_shape need one element for each spatial axis");

  Shape sizes(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = sliding.strides[axis];
    require(extra[axis] >= 0 && extra[axis] < std::max(stride, sliding.dilations[axis]),
            "output_padding must be less than the stride or the dilation");
    const int64_t stretched = element_count({x.extent(axis + 2), stride});
    const int64_t full = stretched - stride + sliding.reach(axis) + extra[axis];
    if (!prescribed.empty()) {
      sizes[axis] = prescribed[axis];
      sliding.split_padding(axis, full - element_count({sizes[axis]}));
    } else {
      if (sliding.pads_to_same()) sliding.split_padding(axis, full - stretched);
      sizes[axis] = full - sliding.before[axis] - sliding.after[axis];
    }
    require(sizes[axis] > 0, "the padding leaves no output");
  }
  return sizes;
}

// A phase of a transposed convolution's result is the positions with one remainder modulo the stride. It is
// an ordinary convolution with some of the taps. Neighbouring phases that read the same inputs form a run.
struct PhaseRun {
  int64_t first, phases;
  int64_t first_tap = 0, taps = 0;  // of the first phase; each further phase has the taps after those
  int64_t delay = 0;                // position q * stride + first reads input q - delay with its first tap
};

// One spatial axis of a transposed convolution.
struct PhasedAxis {
  int64_t period;    // between a phase's taps
  int64_t dilation;  // between the inputs that those read
  std::vector<PhaseRun> runs;
  int64_t begin, end;  // the whole strides of the result that are computed

  int64_t longest_delay(const PhaseRun& run) const { return run.delay + (run.taps - 1) * dilation; }
};

PhasedAxis phases_along(const Sliding& sliding, int axis, int64_t inputs, int64_t outputs) {
  const int64_t stride = sliding.strides[axis], dilation = sliding.dilations[axis], taps = sliding.taps[axis];
  const int64_t common = std::gcd(stride, dilation), before = sliding.before[axis];
  PhasedAxis phased{
      stride / common, dilation / common, {}, before / stride, ceil_div(before + outputs, stride)};
  std::map<int64_t, PhaseRun> by_phase;
  for (int64_t tap = 0; tap < std::min(taps, phased.period); ++tap) {
    const int64_t phase = tap * dilation % stride;
    by_phase[phase] = {phase, 1, tap, ceil_div(taps - tap, phased.period), tap * dilation / stride};
  }
  int64_t next = 0;
  for (const auto& [phase, run] : by_phase) {
    if (phase > next) phased.runs.push_back({next, phase - next});
    PhaseRun* const last = phased.runs.empty() ? nullptr : &phased.runs.back();
    if (last != nullptr && last->taps == run.taps && last->delay == run.delay &&
        last->first_tap + last->phases == run.first_tap) {
      ++last->phases;
    } else {
      phased.runs.push_back(run);
    }
    next = phase + 1;
    // What would be cropped is skipped, as far as less padding achieves that.
    phased.begin = std::min(phased.begin, phased.longest_delay(run));
    phased.end = std::max(phased.end, inputs + run.delay);
  }
  if (next < stride) phased.runs.push_back({next, stride - next});
  return phased;
}

// Computes the phases as [N, groups, phases..., F / groups, whole strides...]. Each gets exactly its own
// taps: a weight of zero in place of a missing one would let a NaN in.
class Phases {
 public:
  Phases(Value x, Value weights, int64_t groups, std::vector<PhasedAxis> axes)
      : x_(x), weights_(weights), groups_(groups), axes_(std::move(axes)) {}

  // All phases that lie in the `chosen` runs of the first axes.
  Value within(std::vector<PhaseRun> chosen) const {
    const auto axis = static_cast<int>(chosen.size());
    if (axis == axes_.size()) return convolved(chosen);
    std::vector<Value> parts;
    chosen.emplace_back();
    for (const PhaseRun& run : axes_[axis].runs) {
      chosen.back() = run;
      parts.push_back(within(chosen));
    }
    return concat(parts, 2 + axis);
  }

 private:
  Value convolved(const std::vector<PhaseRun>& runs) const {
    Conv geometry = {Shape(runs.size(), 1), {}, {}, {}, groups_};
    Shape phases, lengths;
    for (int axis = 0; axis < runs.size(); ++axis) {
      const PhasedAxis& along = axes_[axis];
      geometry.dilations.push_back(along.dilation);
      geometry.pads_before.push_back(along.longest_delay(runs[axis]) - along.begin);
      geometry.pads_after.push_back(along.end - runs[axis].delay - x_.extent(axis + 2));
      phases.push_back(runs[axis].phases);
      lengths.push_back(along.end - along.begin);
    }
    const Shape shape = joined({{x_.extent(0), groups_}, phases, {weights_.extent(1)}, lengths});
    if (std::ranges::count(runs, 0, &PhaseRun::taps) > 0) return filled(*x_.builder, x_.dtype(), shape, 0);
    return reshape(conv(x_, weights_of(runs), geometry), shape);
  }

  // From [C, F / groups, taps...] to [groups * phases * F / groups, C / groups, a phase's taps...].
  Value weights_of(const std::vector<PhaseRun>& runs) const {
    Value weights = weights_;
    Shape split = {groups_, weights.extent(0) / groups_, weights.extent(1)};
    Shape starts(3, 0), kept = split, shape = {groups_ * split[2], split[1]};
    Axes tap_axes, order = {0};
    for (int axis = 0; axis < runs.size(); ++axis) {
      const int64_t taps = weights.extent(axis + 2), period = std::min(axes_[axis].period, taps);
      weights = pad_axis(weights, axis + 2, 0, round_up(taps, period) - taps);
      split.insert(split.end(), {ceil_div(taps, period), period});
      starts.insert(starts.end(), {0, runs[axis].first_tap});
      kept.insert(kept.end(), {runs[axis].taps, runs[axis].phases});
      shape[0] *= runs[axis].phases;
      shape.push_back(runs[axis].taps);
      tap_axes.push_back(3 + 2 * axis);
      order.push_back(4 + 2 * axis);
    }
    order.insert(order.end(), {2, 1});
    order.insert(order.end(), tap_axes.begin(), tap_axes.end());
    const Value own = slice(reshape(weights, split), starts, Shape(split.size(), 1), kept);
    return reshape(permute(flipped(own, tap_axes), order), shape);
  }

  Value x_, weights_;
  int64_t groups_;
  std::vector<PhasedAxis> axes_;
};

// Moves the phases to their places in space.
Value interleaved(Value phases, int rank) {
  Axes order = {0, 1, rank + 2};
  Shape shape = {phases.extent(0), phases.extent(1) * phases.extent(rank + 2)};
  for (int axis = 0; axis < rank; ++axis) {
    order.insert(order.end(), {rank + 3 + axis, 2 + axis});
    shape.push_back(phases.extent(rank + 3 + axis) * phases.extent(2 + axis));
  }
  return reshape(permute(phases, order), shape);
}

}  // namespace

Value transposed_convolution(const OpNode& node) {
  const Value x = node.input(0);
  const int64_t groups = node.integer("group", 1);
  Sliding sliding = read_sliding(node, taps_of(node, node.input(1)));
  const int rank = sliding.rank();
  require_rank(x, rank + 2, "the input");
  require(groups > 0 && x.extent(1) % groups == 0 && node.input(1).extent(0) == x.extent(1),
          "the weights and the groups do not fit the input's channels");
  const Shape sizes = transposed_sizes(node, sliding);
  std::vector<PhasedAxis> axes;
  Shape crops = {0, 0};
  int64_t parts = 1;
  for (int axis = 0; axis < rank; ++axis) {
    require_few_parts(std::min(sliding.taps[axis], sliding.strides[axis]));
    axes.push_back(phases_along(sliding, axis, x.extent(axis + 2), sizes[axis]));
    crops.push_back(sliding.before[axis] - axes.back().begin * sliding.strides[axis]);
    require_few_parts(parts *= std::ssize(axes.back().runs));
  }
  const Value whole = interleaved(Phases(x, node.input(1), groups, std::move(axes)).within({}), rank);
  const Value y = slice(whole, crops, Shape(rank + 2, 1), joined({extents_between(whole, 0, 2), sizes}));
  return add_channel_bias(y, node.optional_input(2));
}

}  // namespace outpace::onnx
