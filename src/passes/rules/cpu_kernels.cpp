// The forms that the CPU's own kernels do best: convolutions in two dimensions and with no copy of their
// input, and few transcendental functions.

#include <algorithm>
#include <array>

#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

bool multiplies_bytes(Value convolution) {
  return convolution.dtype() == DType::i32 && is_byte(convolution.input(0).dtype());
}

bool has_own_kernel_in_planes(Rewrite& rewrite, Value root) {
  return root.rank() == 5 && (multiplies_floats(root) || multiplies_bytes(root)) &&
         root.dtype() != DType::f64 && rewrite.is_constant(root.input(1));
}

// With taps along the depth alone, each plane can be one long row.
Proposal planes_as_rows(Rewrite& rewrite, Value root) {
  const Value x = root.input(0), weights = root.input(1);
  const auto volume = attributes_of<Conv>(root);
  if (!has_own_kernel_in_planes(rewrite, root)) return std::nullopt;
  for (const int axis : {1, 2}) {
    if (weights.extent(axis + 2) > 1 || volume.strides[axis] > 1 || volume.pads_before[axis] != 0 ||
        volume.pads_after[axis] != 0)
      return std::nullopt;
  }
  const auto as_rows = [](Value of) {
    return reshape(of, {of.extent(0), of.extent(1), of.extent(2), of.extent(3) * of.extent(4)});
  };
  return reshape(conv(as_rows(x), as_rows(weights), without_axis(volume, 2)), root.shape());
}

// Each plane of the result is a convolution in two dimensions, whose channels are those of all the planes
// that its window covers. Where those cannot be stacked, oneDNN takes floats, and bytes are summed plane by
// plane.
Proposal planes_as_channels(Rewrite& rewrite, Value root) {
  constexpr int64_t kMostPlanes = 7, kLargestCopy = 1 << 28;  // elements
  if (!has_own_kernel_in_planes(rewrite, root)) return std::nullopt;
  const Value x = root.input(0), weights = root.input(1);
  const auto volume = attributes_of<Conv>(root);
  const int64_t batch = x.extent(0), channels = x.extent(1), depth = root.extent(2), taps = weights.extent(2);
  Shape stacked = {batch * depth, taps * channels, x.extent(3), x.extent(4)};
  const bool stacks =
      taps == 1 || (volume.groups == 1 && taps <= kMostPlanes && element_count(stacked) <= kLargestCopy);
  if (taps == 0 || (!stacks && multiplies_floats(root))) return std::nullopt;
  const int64_t together = stacks ? taps : 1;
  stacked[1] = together * channels;
  const Value by_plane = permute(x, {0, 2, 1, 3, 4});
  const auto convolved_from = [&](int64_t first) {
    std::vector<Value> planes;
    planes.reserve(together);
    for (int64_t tap = first; tap < first + together; ++tap)
      planes.push_back(planes_at_tap(by_plane, volume, tap, depth));
    const Value filters =
        reshape(permute(slice_axis(weights, 2, first, together), {0, 2, 1, 3, 4}),
                {root.extent(1), together * weights.extent(1), weights.extent(3), weights.extent(4)});
    return conv(reshape(concat(planes, 2), stacked), filters, without_axis(volume, 0));
  };
  Value result = convolved_from(0);
  for (int64_t first = together; first < taps; first += together) result = result + convolved_from(first);
  return permute(reshape(result, {batch, depth, root.extent(1), root.extent(3), root.extent(4)}),
                 {0, 2, 1, 3, 4});
}

// With each channel repeated for its few filters, the convolution is a plain depthwise one. Many filters fill
// a panel of the CPU's products by themselves, but a lone byte does not fill their words.
Proposal repeat_channels(Rewrite& rewrite, Value root) {
  constexpr int64_t kMostFilters = 7, kFewestChannels = 16;
  const Value x = root.input(0), weights = root.input(1);
  auto geometry = attributes_of<Conv>(root);
  const int64_t filters = root.extent(1) / geometry.groups;
  if (geometry.groups == 1 || weights.extent(1) != 1 || filters < 2 || !rewrite.is_constant(weights))
    return std::nullopt;
  if (!multiplies_bytes(root) &&
      (!multiplies_floats(root) || filters > kMostFilters || root.extent(1) < kFewestChannels))
    return std::nullopt;
  Shape single = x.shape(), repeated = x.shape();
  single.insert(single.begin() + 2, 1);
  Shape spread = single;
  spread[2] = filters;
  repeated[1] = geometry.groups = root.extent(1);
  return conv(reshape(broadcast(reshape(x, single), spread), repeated), weights, geometry);
}

// A convolution of bytes whose zero point is not 0 reads a padded copy. As parts of a concatenation, the
// tensor is written in place by the step that computes it, and only the borders are filled.
Proposal pad_in_place(Rewrite& /*rewrite*/, Value root) {
  constexpr int64_t kFewestBytes = 1 << 17;
  Value x = root.input(0);
  if (!is_byte(x.dtype()) || x.kind() != Kind::map || element_count(x.shape()) < kFewestBytes)
    return std::nullopt;
  const auto [before, after] = attributes_of<Pad>(root);
  if (root.rank() != 4 || root.extent(0) != x.extent(0) || root.extent(1) != x.extent(1)) return std::nullopt;
  for (const int axis : {3, 2}) {
    std::vector<Value> parts = {x};
    Shape border = x.shape();
    if (border[axis] = before[axis]; border[axis] > 0)
      parts.insert(parts.begin(), broadcast(root.input(1), border));
    if (border[axis] = after[axis]; border[axis] > 0) parts.push_back(broadcast(root.input(1), border));
    x = concat(parts, axis);
  }
  return x;
}

// A rising function keeps the largest element of a window the largest, so it need only be applied to that
// one.
Proposal pool_before_activation(Rewrite& rewrite, Value root) {
  const Value windows = root.input(0);
  const auto [op, axes] = attributes_of<Reduce>(root);
  if (op != Op::max || windows.kind() != Kind::window) return std::nullopt;
  const Value activated = windows.input(0);
  const auto is_applied = [&](Op rising) { return is_map(activated, rising); };
  if (std::ranges::none_of(std::array{Op::tanh, Op::sigmoid, Op::softplus}, is_applied) ||
      !rewrite.has_one_use(windows) || !rewrite.has_one_use(activated) || element_count_of(windows) == 0 ||
      element_count_of(root) >= element_count_of(activated))
    return std::nullopt;
  return remap(activated, {reduce(op, window(activated.input(0), attributes_of<Window>(windows)), axes)});
}

}  // namespace

Family cpu_kernel_rules() {
  return {"cpu-kernels",
          {{"planes-as-rows", planes_as_rows, Roots(Kind::conv)},
           {"planes-as-channels", planes_as_channels, Roots(Kind::conv)},
           {"repeat-channels", repeat_channels, Roots(Kind::conv)},
           {"pool-before-activation", pool_before_activation, Roots(Kind::reduce)},
           {"pad-in-place", pad_in_place, Roots(Kind::pad)}}};
}

}  // namespace outpace::passes
