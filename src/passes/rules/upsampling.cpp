// A convolution of an image whose pixels were repeated multiplies the same pixel by several taps. Adding
// those taps gives a smaller filter for each phase of the result, which reads the image as it was: 4 taps
// for 9.

#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int kFirstSpatialAxis = 2;
// With fewer, reading the further weights takes longer than the products that are saved.
constexpr int64_t kFewestPixels = 256;

// If `x` only repeats each element of its operand along one axis, that axis.
std::optional<int> repeated_axis(Rewrite& rewrite, Value x) {
  if (x.kind() != Kind::gather || x.node().inputs.size() != 2 || x.input(0).rank() != x.rank() ||
      x.input(1).kind() != Kind::broadcast)
    return std::nullopt;
  const Axes sources = attributes_of<Gather>(x).sources;
  const auto axis = static_cast<int>(std::ranges::find(sources, Gather::kIndexed) - sources.begin());
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && (sources[other] != other || x.extent(other) != x.input(0).extent(other)))
      return std::nullopt;
  }
  const Value indices = x.input(1).input(0);
  const int64_t extent = x.extent(axis), times = extent / x.input(0).extent(axis);
  if (times < 2 || extent != times * x.input(0).extent(axis) || indices.extent(axis) != extent ||
      element_count(indices.shape()) != extent || !rewrite.is_constant(indices))
    return std::nullopt;
  const Tensor positions = rewrite.fold(indices);
  for (int64_t i = 0; i < extent; ++i) {
    if (positions.get(i).integer != i / times) return std::nullopt;
  }
  return axis;
}

// The filters of all `times` phases along an axis, one phase after another.
Value phase_filters(Value weights, int axis, int64_t times) {
  Shape runs = weights.shape();
  runs[axis] = (runs[axis] - 1) / times + 1;
  const Shape summed = runs;
  runs.insert(runs.begin() + axis + 1, times);
  std::vector<Value> phases;
  for (int64_t phase = 0; phase < times; ++phase) {
    Shape before(weights.rank()), after(weights.rank());
    before[axis] = phase;
    after[axis] = times - 1 - phase;
    const Value shifted = pad(weights, before, after, weights.builder->scalar(weights.dtype(), 0));
    phases.push_back(reshape(reduce(Op::add, reshape(shifted, runs), {axis + 1}), summed));
  }
  return concat(phases, 0);
}

Proposal conv_before_upsampling(Rewrite& rewrite, Value root) {
  Value x = root.input(0), weights = root.input(1);
  auto geometry = attributes_of<Conv>(root);
  if (!is_float(x.dtype()) || geometry.groups != 1 || !rewrite.is_constant(weights)) return std::nullopt;
  Shape times(root.rank(), 1);
  while (const std::optional<int> axis = repeated_axis(rewrite, x)) {
    const int spatial = *axis - kFirstSpatialAxis;
    const int64_t factor = x.extent(*axis) / x.input(0).extent(*axis), taps = weights.extent(*axis);
    // Phases with fewer taps would need weights of zero, which let a NaN in.
    if (spatial < 0 || times[*axis] > 1 || geometry.strides[spatial] != 1 ||
        geometry.dilations[spatial] != 1 || taps == 1 || (taps - 1) % factor != 0)
      break;
    times[*axis] = factor;
    x = x.input(0);
  }
  if (x == root.input(0) || element_count(x.shape()) / x.extent(1) < kFewestPixels) return std::nullopt;

  // The convolution gives [N, phases..., F, positions...].
  const int rank = root.rank() - kFirstSpatialAxis;
  Shape split = {root.extent(0)}, whole = root.shape(), crops(root.rank());
  split.insert(split.end(), times.begin() + kFirstSpatialAxis, times.end());
  split.push_back(root.extent(1));
  Axes order = {0, rank + 1};
  for (int spatial = 0; spatial < rank; ++spatial) {
    const int axis = kFirstSpatialAxis + spatial;
    split.push_back(root.extent(axis));
    order.insert(order.end(), {rank + 2 + spatial, 1 + spatial});
    if (times[axis] == 1) continue;
    int64_t &before = geometry.pads_before[spatial], &after = geometry.pads_after[spatial];
    crops[axis] = round_up(before, times[axis]) - before;
    before = ceil_div(before, times[axis]);
    after = ceil_div(after, times[axis]);
    split.back() = before + x.extent(axis) + after - (weights.extent(axis) - 1) / times[axis];
    whole[axis] = split.back() * times[axis];
  }
  for (int axis = root.rank() - 1; axis >= kFirstSpatialAxis; --axis) {
    if (times[axis] > 1) weights = phase_filters(weights, axis, times[axis]);
  }
  const Value interleaved = reshape(permute(reshape(conv(x, weights, geometry), split), order), whole);
  return slice(interleaved, crops, Shape(root.rank(), 1), root.shape());
}

}  // namespace

Family upsampling_rules() {
  return {"upsampling", {{"conv-before-upsampling", conv_before_upsampling, Roots(Kind::conv)}}};
}

}  // namespace outpace::passes
