#include "onnx/import/ops/regions.h"

#include <algorithm>
#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/sampler.h"
#include "onnx/import/ops/table.h"

// Pools over regions of interest. Their samples are [region, channel, row, column, sample's row, sample's
// column], and `axis` is 0 for rows. Every bin gets as many as the largest needs, and masks the rest.
namespace outpace::onnx {
namespace {

constexpr int kRank = 6;
constexpr double kMostSamples = 4096;  // along one axis of a bin

Value column_of(Value regions, int index) { return along_axis(element_at(regions, 1, index), 0, kRank); }

Value counter(Value like, int64_t count, int axis) {
  return iota(*like.builder, count, axis, kRank, like.dtype());
}

int64_t largest_count(const OpNode& node, Value rows, Value columns) {
  if (rows.extent(0) == 0) return 1;
  const auto largest = [](Value counts) {
    return reduce(Op::max, zero_unless(less(0, counts), counts), axes_between(0, kRank));
  };
  const Value most = map(Op::max, {largest(rows), largest(columns)});
  const double count = node.context().read(most, node.inputs(), "the size of the largest region").real_at(0);
  if (count > kMostSamples)
    refuse("a bin of a region is {} pixels across, and at most {} are supported", count, kMostSamples);
  return std::max<int64_t>(std::llround(count), 1);
}

// The bins of every region along one axis.
struct Bins {
  Value start, size;
  Value samples;  // in each bin, as a float
};

Bins aligned_bins(const OpNode& node, int axis, int64_t count) {
  const Value regions = widened(node.input(1));
  const bool centered =
      node.opset() >= 16 &&
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int index) {
    return column_of(regions, index) * node.real("spatial_scale", 1) - (centered ? 0.5 : 0);
  };
  const Value start = edge(1 - axis);
  const Value length = centered ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1);
  const Value size = length / static_cast<double>(count);
  const int64_t ratio = node.integer("sampling_ratio", 0);
  return {start, size, ratio > 0 ? scalar_like(size, static_cast<double>(ratio)) : map(Op::ceil, {size})};
}

Neighbours aligned_neighbours(Value x, const Bins& bins, const Shape& shape, int axis,
                              std::optional<Value> live) {
  const Value coordinate = bins.start + counter(bins.size, shape[2 + axis], 2 + axis) * bins.size +
                           (counter(bins.size, shape[4 + axis], 4 + axis) + 0.5) * bins.size / bins.samples;
  const Value extent = live ? cast(*live, coordinate.dtype())
                            : scalar_like(coordinate, static_cast<double>(x.extent(2 + axis)));
  Neighbours neighbours = linear_neighbours(map(Op::min, {maximum(coordinate, 0), extent - 1}));
  if (live) neighbours[1].position = map(Op::min, {neighbours[1].position, extent - 1});
  for (Neighbour& neighbour : neighbours)
    neighbour.inside = ~(less(coordinate, -1) | less(extent, coordinate));
  return neighbours;
}

Value used_samples(Value samples, Value rows, Value columns) {
  return less(counter(rows, samples.extent(4), 4), rows) & less(counter(rows, samples.extent(5), 5), columns);
}

// Zero for a bin that has none.
Value largest_sample(Value samples, Value rows, Value columns) {
  const Value used = used_samples(samples, rows, columns);
  const Value largest = reduce(Op::max, select(used, samples, scalar_like(samples, -kInfinity)), {4, 5});
  return zero_unless(less(0, rows) & less(0, columns), largest);
}

Value mean_sample(Value samples, Value rows, Value columns) {
  const Value used = used_samples(samples, rows, columns);
  return reduce(Op::add, zero_unless(used, samples), {4, 5}) / maximum(rows * columns, 1);
}

void require_regions(const OpNode& node, int64_t columns) {
  require_rank(node.input(0), 4, "the input");
  require_rank(node.input(1), 2, "the regions");
  require(node.input(1).extent(1) == columns, "a region must be {} numbers", columns);
}

Value checked_images(const OpNode& node, Value indices) {
  return checked_range(node, indices, 0, node.input(0).extent(0) - 1, "batch index");
}

// Bins of whole pixels, which differ within a region. Corners round away from zero.
Bins pixel_bins(const OpNode& node, int axis, int64_t count) {
  const auto edge = [&](int index) {
    const Value exact = column_of(widened(node.input(1)), index) * node.real("spatial_scale", 1);
    const Value whole = map(Op::floor, {map(Op::abs, {exact})});
    return map(Op::sign, {exact}) * select(less(map(Op::abs, {exact}) - whole, 0.5), whole, whole + 1);
  };
  const Value origin = edge(2 - axis);
  const Value size = maximum(edge(4 - axis) - origin + 1, 1) / static_cast<double>(count);
  const Value bin = counter(size, count, 2 + axis);
  const auto inside = [&](Op rounding, Value offset) {
    return clamp(map(rounding, {offset}) + origin, 0, static_cast<double>(node.input(0).extent(2 + axis)));
  };
  const Value start = inside(Op::floor, bin * size);
  return {start, size, inside(Op::ceil, (bin + 1) * size) - start};
}

Value region_max_pool(const OpNode& node) {
  require_regions(node, 5);
  const Value x = node.input(0);
  const Shape& counts = node.required<Shape>("pooled_shape");
  require(counts.size() == 2, "pooled_shape needs a height and a width");
  const Bins rows = pixel_bins(node, 0, counts[0]);
  const Bins columns = pixel_bins(node, 1, counts[1]);
  const int64_t most = largest_count(node, rows.samples, columns.samples);
  const Sampler sampler = {x,
                           {Gather::kIndexed, 1},
                           {checked_images(node, cast(column_of(node.input(1), 0), DType::i32))},
                           joined({{node.input(1).extent(0), x.extent(1)}, counts, {most, most}})};
  const Value pixels = sampler.corner(
      {{rows.start + counter(rows.start, most, 4)}, {columns.start + counter(columns.start, most, 5)}});
  return drop_axes(largest_sample(pixels, rows.samples, columns.samples), {4, 5});
}

}  // namespace

Value region_align(const OpNode& node, const LiveExtents& live) {
  require_regions(node, 4);
  const Value x = node.input(0);
  Shape shape = {node.input(1).extent(0), x.extent(1), node.integer("output_height", 1),
                 node.integer("output_width", 1)};
  const Bins rows = aligned_bins(node, 0, shape[2]);
  const Bins columns = aligned_bins(node, 1, shape[3]);
  const int64_t ratio = node.integer("sampling_ratio", 0);
  shape.resize(kRank, ratio > 0 ? ratio : largest_count(node, rows.samples, columns.samples));

  const Sampler sampler = {
      x, {Gather::kIndexed, 1}, {along_axis(checked_images(node, node.input(2)), 0, kRank)}, shape};
  const std::vector<Neighbours> axes = {aligned_neighbours(x, rows, shape, 0, live[0]),
                                        aligned_neighbours(x, columns, shape, 1, live[1])};
  // ONNX's "max" takes the largest weighted corner, and does not interpolate first.
  const Value pooled = node.choice("mode", {"avg", "max"}) == "avg"
                           ? mean_sample(sampler.sample(axes), rows.samples, columns.samples)
                           : largest_sample(sampler.sample(axes, Op::max), rows.samples, columns.samples);
  return cast(drop_axes(pooled, {4, 5}), x.dtype());
}

OpTable region_ops() {
  return {{"MaxRoiPool", region_max_pool},
          {"RoiAlign", +[](const OpNode& node) { return region_align(node, LiveExtents(2)); }}};
}

}  // namespace outpace::onnx
