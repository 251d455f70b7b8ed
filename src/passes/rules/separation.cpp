// Work over a window of several axes, as passes over fewer.

#include <algorithm>
#include <cmath>

#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int64_t kMostUnrolledTaps = 16;

// The pool along one axis alone.
Value pooled_along(Op op, Value x, int axis, int64_t taps, int64_t stride, int64_t dilation) {
  Window along{Shape(x.rank() - axis, 1), Shape(x.rank() - axis, 1), Shape(x.rank() - axis, 1)};
  along.taps[0] = taps;
  along.strides[0] = stride;
  along.dilations[0] = dilation;
  const Value windows = window(x, along);
  const Shape shape = windows.shape();
  return reshape(reduce(op, windows, {x.rank()}), {shape.begin(), shape.begin() + x.rank()});
}

// Neighbouring windows share most of their runs of taps, so those are combined first.
Value pooled_by_runs(Op op, Value x, int axis, int64_t taps, int64_t stride, int64_t dilation) {
  const auto run = static_cast<int64_t>(std::ceil(std::sqrt(taps)));
  if (taps <= kMostUnrolledTaps || stride >= run) return pooled_along(op, x, axis, taps, stride, dilation);
  const int64_t runs = taps / run, rest = taps % run,
                count = (x.extent(axis) - (taps - 1) * dilation - 1) / stride + 1;
  const Value whole = slice_axis(
      pooled_by_runs(op, pooled_by_runs(op, x, axis, run, 1, dilation), axis, runs, stride, run * dilation),
      axis, 0, count);
  if (rest == 0) return whole;
  const int64_t start = runs * run * dilation;
  return map(op, {whole, slice_axis(pooled_along(op, slice_axis(x, axis, start, x.extent(axis) - start), axis,
                                                 rest, stride, dilation),
                                    axis, 0, count)});
}

struct Separating {
  int64_t most_taps;      // of a pool that stays whole
  int64_t least_overlap;  // how many windows must take each element for it to pay
  bool starts_with_rows;  // so that the later passes meet no padding within a row
};

Proposal separate_pool(Value root, Separating how) {
  const Value windows = root.input(0);
  const auto [op, axes] = attributes_of<Reduce>(root);
  if (windows.kind() != Kind::window || op == Op::mul) return std::nullopt;
  const Window sliding = attributes_of<Window>(windows);
  Value x = windows.input(0);
  const int first = x.rank() - static_cast<int>(sliding.taps.size());
  const int64_t taps = element_count(sliding.taps);
  const bool reduces_taps =
      !axes.empty() && axes[0] >= x.rank() && element_count_of(windows) == element_count_of(root) * taps;
  const bool is_lone_axis = std::ranges::max(sliding.taps) == taps;
  if (!reduces_taps || taps <= how.most_taps ||
      element_count_of(windows) < how.least_overlap * element_count_of(x) ||
      (is_lone_axis && element_count(sliding.strides) * element_count(sliding.strides) >= taps))
    return std::nullopt;
  // Strided rows are the slowest to read, so there the other passes first make them fewer.
  const bool is_backwards = how.starts_with_rows && sliding.strides.back() == 1;
  for (size_t pass = 0; pass < sliding.taps.size(); ++pass) {
    const size_t axis = is_backwards ? sliding.taps.size() - 1 - pass : pass;
    x = pooled_by_runs(op, x, first + static_cast<int>(axis), sliding.taps[axis], sliding.strides[axis],
                       sliding.dilations[axis]);
  }
  return reshape(x, root.shape());
}

// A depthwise convolution of a volume is a sum of those of its planes, for which the back ends have kernels.
Proposal depthwise_by_planes(Rewrite& rewrite, Value root) {
  constexpr int64_t kMostPlanes = 7;
  const Value x = root.input(0), weights = root.input(1);
  const auto geometry = attributes_of<Conv>(root);
  if (root.rank() != 5 || geometry.groups == 1 || geometry.groups != root.extent(1) ||
      weights.extent(1) != 1 || weights.extent(2) > kMostPlanes || !is_float(x.dtype()) ||
      !rewrite.is_constant(weights))
    return std::nullopt;
  const Conv plane = without_axis(geometry, 0);
  const int64_t batch = x.extent(0), depth = x.extent(2), channels = x.extent(1);
  const Value planes =
      reshape(permute(x, {0, 2, 1, 3, 4}), {batch * depth, channels, x.extent(3), x.extent(4)});
  const Shape shape = {batch, depth, channels, root.extent(3), root.extent(4)};
  Proposal sum;
  for (int64_t tap = 0; tap < weights.extent(2); ++tap) {
    const Value own = conv(
        planes, reshape(slice_axis(weights, 2, tap, 1), {channels, 1, weights.extent(3), weights.extent(4)}),
        plane);
    const Value term = planes_at_tap(reshape(own, shape), geometry, tap, root.extent(2));
    sum = sum ? *sum + term : term;
  }
  return sum ? Proposal(permute(*sum, {0, 2, 1, 3, 4})) : std::nullopt;
}

}  // namespace

// On a GPU, a launch costs as much as some dozen taps of a small pool.
Family separation_rules(bool for_gpu) {
  constexpr int64_t kMostTapsOnAGpu = 49, kLargePool = 1 << 19;
  const auto on_cpu = [](Rewrite& /*rewrite*/, Value root) {
    return separate_pool(root,
                         {.most_taps = kMostUnrolledTaps, .least_overlap = 2, .starts_with_rows = true});
  };
  const auto on_gpu = [](Rewrite& /*rewrite*/, Value root) {
    const bool is_small = element_count_of(root) < kLargePool;
    return separate_pool(root, {.most_taps = is_small ? kMostTapsOnAGpu : kMostUnrolledTaps,
                                .least_overlap = 4,
                                .starts_with_rows = false});
  };
  return {"separation",
          {{"separate-pool", for_gpu ? +on_gpu : +on_cpu, Roots(Kind::reduce)},
           {"depthwise-by-planes", depthwise_by_planes, Roots(Kind::conv)}}};
}

}  // namespace outpace::passes
