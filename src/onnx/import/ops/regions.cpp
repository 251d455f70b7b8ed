#include "onnx/import/ops/regions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/sampler.h"
#include "onnx/import/ops/table.h"

// Pools over regions of interest. Their samples are [region, channel, row, column, sample's row, sample's
// column], and `axis` is 0 for rows. Every bin gets equally many, and masks those that it does not need.
namespace outpace::onnx {
namespace {

constexpr int kRank = 6;
constexpr double kMostSamples = 4096;  // along one axis of a bin
constexpr double kMostPatches = 1 << 24;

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
  Value samples;               // in each bin, as a float
  std::optional<Value> first;  // of the samples that are taken, if not all are
};

Bins aligned_bins(const Alignment& alignment, int axis, int64_t count) {
  const auto edge = [&](int index) {
    return column_of(alignment.corners, index) - (alignment.is_centered ? 0.5 : 0);
  };
  const Value start = edge(1 - axis);
  const Value length = alignment.is_centered ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1);
  const Value size = length / static_cast<double>(count);
  return {
      start, size,
      alignment.ratio > 0 ? scalar_like(size, static_cast<double>(alignment.ratio)) : map(Op::ceil, {size})};
}

Value sample_numbers(const Bins& bins, const Shape& shape, int axis) {
  const Value numbers = counter(bins.size, shape[4 + axis], 4 + axis);
  return bins.first ? numbers + *bins.first : numbers;
}

Value is_used(const Bins& bins, const Shape& shape, int axis) {
  return less(sample_numbers(bins, shape, axis), bins.samples);
}

Neighbours aligned_neighbours(Value x, const Bins& bins, const Shape& shape, int axis,
                              std::optional<Value> live) {
  const Value coordinate = bins.start + counter(bins.size, shape[2 + axis], 2 + axis) * bins.size +
                           (sample_numbers(bins, shape, axis) + 0.5) * bins.size / bins.samples;
  const Value extent = live ? cast(*live, coordinate.dtype())
                            : scalar_like(coordinate, static_cast<double>(x.extent(2 + axis)));
  Neighbours neighbours = linear_neighbours(map(Op::min, {maximum(coordinate, 0), extent - 1}));
  if (live) neighbours[1].position = map(Op::min, {neighbours[1].position, extent - 1});
  for (Neighbour& neighbour : neighbours)
    neighbour.inside = ~(less(coordinate, -1) | less(extent, coordinate)) & is_used(bins, shape, axis);
  return neighbours;
}

// The sum or the largest of those samples that the bins have. In a sum, the others are zero already.
Value combined(Op op, Value samples, const Bins& rows, const Bins& columns) {
  const Value used = is_used(rows, samples.shape(), 0) & is_used(columns, samples.shape(), 1);
  return reduce(op, op == Op::add ? samples : select(used, samples, scalar_like(samples, -kInfinity)),
                {4, 5});
}

// Zero for a bin that has no sample.
Value pooled(Op op, Value total, const Bins& rows, const Bins& columns) {
  if (op == Op::add) return total / maximum(rows.samples * columns.samples, 1);
  return zero_unless(less(0, rows.samples) & less(0, columns.samples), total);
}

// Regions differ in how many samples their bins take. So those are cut into square patches, and the patches
// of all regions take the place of the regions. Their side and their number are rounded, so that few plans
// serve all inputs.
class Patches {
 public:
  Patches(const OpNode& node, const Bins& rows, const Bins& columns) {
    const auto at_least_one = [](Value samples) {
      return select(less(1, samples), samples, scalar_like(samples, 1));
    };
    const auto power_from = [](Value x, double base) {
      return map(Op::exp, {map(Op::ceil, {map(Op::log, {x}) / std::log(base)}) * std::log(base)});
    };
    const Value height = at_least_one(rows.samples), width = at_least_one(columns.samples);
    const Value side =
        map(Op::round, {maximum(power_from(map(Op::sqrt, {mean(height * width, {0})}) / 2, 2), 2)});
    const Value across = map(Op::ceil, {width / side}), counts = map(Op::ceil, {height / side}) * across;
    const Value room = map(Op::ceil, {power_from(reduce(Op::add, counts, {0}) * 1.001, std::numbers::sqrt2)});
    const Tensor sizes =
        node.context().read(concat({side, room}, 0), node.inputs(), "the size of the regions");
    if (!(sizes.real_at(0) <= kMostSamples && sizes.real_at(1) <= kMostPatches))
      refuse("a bin of a region is too many pixels across, and about {} are supported", kMostSamples);
    side_ = std::llround(sizes.real_at(0));
    const int64_t count = std::llround(sizes.real_at(1));

    Builder& builder = node.builder();
    const Value own = cast(along_axis(counts, 0, 1), DType::i64), ends = scan(Op::add, own, 0);
    const Value marks = scatter(filled(builder, DType::i64, {count, 1}, 0), ends,
                                filled(builder, DType::i64, {own.extent(0), 1}, 1), std::nullopt);
    regions_ = scan(Op::add, reshape(marks, {count}), 0);
    const Value number = along_axis(iota(builder, count, 0, 1) - of_regions(ends - own), 0, kRank),
                in_a_row = cast(of_regions(across), DType::i64);
    firsts_ = {cast(number / in_a_row, side.dtype()) * static_cast<double>(side_),
               cast(map(Op::rem, {number, in_a_row}), side.dtype()) * static_cast<double>(side_)};
  }

  int64_t count() const { return regions_.extent(0); }
  int64_t side() const { return side_; }
  Value of_regions(Value x) const { return take(x, regions_, 0); }
  Bins of_regions(const Bins& bins, int axis) const {
    return {of_regions(bins.start), of_regions(bins.size), of_regions(bins.samples), firsts_[axis]};
  }

  // Combines the patches of each of `count` regions. Those left over belong to none.
  Value by_region(Op op, Value x, int64_t count) const {
    const Value by_pixel = permute(x, {0, 2, 3, 4, 5, 1}), matrix = as_matrix(by_pixel, 1);
    Shape shape = by_pixel.shape();
    shape[0] = count;
    const Value start =
        filled(*x.builder, x.dtype(), {count, matrix.extent(1)}, op == Op::add ? 0 : -kInfinity);
    return permute(reshape(scatter(start, regions_, matrix, op), shape), {0, 5, 1, 2, 3, 4});
  }

 private:
  int64_t side_;
  Value regions_;  // of each patch
  std::array<Value, 2> firsts_;
};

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
  return drop_axes(pooled(Op::max, combined(Op::max, pixels, rows, columns), rows, columns), {4, 5});
}

}  // namespace

Value aligned_regions(const OpNode& node, Value x, const Alignment& alignment) {
  const Shape shape = {alignment.corners.extent(0), x.extent(1), alignment.height, alignment.width};
  const Bins rows = aligned_bins(alignment, 0, shape[2]);
  const Bins columns = aligned_bins(alignment, 1, shape[3]);
  const Op op = alignment.pooling == Pooling::average ? Op::add : Op::max;
  std::optional<Patches> patches;
  if (alignment.ratio <= 0 && element_count(shape) > 0) patches.emplace(node, rows, columns);
  const auto spread_out = [&](std::optional<Value> numbers) -> std::optional<Value> {
    if (!numbers || numbers->rank() == 0) return numbers;
    return along_axis(patches ? patches->of_regions(*numbers) : *numbers, 0, kRank);
  };

  const Bins down = patches ? patches->of_regions(rows, 0) : rows;
  const Bins across = patches ? patches->of_regions(columns, 1) : columns;
  const int64_t side = patches ? patches->side() : std::max<int64_t>(alignment.ratio, 1);
  const Shape all = {patches ? patches->count() : shape[0], shape[1], shape[2], shape[3], side, side};
  std::vector<Neighbours> axes = {aligned_neighbours(x, down, all, 0, spread_out(alignment.live[0])),
                                  aligned_neighbours(x, across, all, 1, spread_out(alignment.live[1]))};
  if (const std::optional<Value> top = spread_out(alignment.top)) {
    for (Neighbour& row : axes[0]) row.position = row.position + *top;
  }
  const Sampler sampler = {x, {Gather::kIndexed, 1}, {*spread_out(along_axis(alignment.images, 0, 1))}, all};
  const Value samples =
      sampler.sample(axes, alignment.pooling == Pooling::largest_corner ? Op::max : Op::add);
  Value total = combined(op, samples, down, across);
  if (patches) total = patches->by_region(op, total, shape[0]);
  return cast(drop_axes(pooled(op, total, rows, columns), {4, 5}), x.dtype());
}

Value region_align(const OpNode& node, const LiveExtents& live) {
  require_regions(node, 4);
  const bool is_centered =
      node.opset() >= 16 &&
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool averages = node.choice("mode", {"avg", "max"}) == "avg";
  return aligned_regions(node, node.input(0),
                         {.corners = widened(node.input(1)) * node.real("spatial_scale", 1),
                          .images = checked_images(node, node.input(2)),
                          .height = node.integer("output_height", 1),
                          .width = node.integer("output_width", 1),
                          .ratio = node.integer("sampling_ratio", 0),
                          .is_centered = is_centered,
                          .pooling = averages ? Pooling::average : Pooling::largest_corner,
                          .live = live});
}

OpTable region_ops() {
  return {{"MaxRoiPool", region_max_pool},
          {"RoiAlign", +[](const OpNode& node) { return region_align(node, LiveExtents(2)); }}};
}

}  // namespace outpace::onnx
