#include "onnx/import/ops/slicing.h"

#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/narrow.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {

std::vector<Value> split_into(Value x, int axis, const Shape& sizes) {
  std::vector<Value> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    require(size >= 0 && size <= x.extent(axis) - start, "the parts do not fit the extent {}",
            x.extent(axis));
    parts.push_back(slice_axis(x, axis, start, size));
    start += size;
  }
  require(start == x.extent(axis), "the parts add up to {}, not {}", start, x.extent(axis));
  return parts;
}

Shape chunk_sizes(int64_t extent, int64_t chunk) {
  require(chunk > 0, "the size of the parts must be positive");
  require_few_parts(extent / chunk);
  Shape sizes(extent / chunk, chunk);
  if (extent % chunk != 0) sizes.push_back(extent % chunk);
  return sizes;
}

namespace {

// The axes that `count` per-axis values apply to: those given, or else the first ones.
Axes axes_or_leading(const std::optional<Shape>& given, size_t count, int rank) {
  require(given ? given->size() == count : count <= rank, "the axes and their values differ in number");
  return given ? resolve_axes(*given, rank) : axes_between(0, static_cast<int>(count));
}

struct Run {
  int64_t start, step, count;
};

// Bounds and steps may be as large as int64 allows, so they are clamped before any arithmetic.
Run resolve_run(int64_t start, int64_t end, int64_t step, int64_t extent) {
  require(step != 0, "a step is zero");
  if (extent == 0) return {0, 1, 0};
  if (start < 0) start += extent;
  if (end < 0) end += extent;
  step = std::clamp(step, -extent, extent);
  start = std::clamp<int64_t>(start, 0, step > 0 ? extent : extent - 1);
  const int64_t span = step > 0 ? std::clamp<int64_t>(end, 0, extent) - start
                                : start - std::clamp<int64_t>(end, -1, extent - 1);
  return span > 0 ? Run{start, step, ceil_div(span, std::abs(step))} : Run{0, 1, 0};
}

Value slice_as_told(const OpNode& node) {
  const Value x = node.input(0);
  const std::optional<Shape> starts = node.moved_integers("starts", 10, 1);
  const std::optional<Shape> ends = node.moved_integers("ends", 10, 2);
  if (!starts || !ends) fail(ErrorKind::invalid_model, "the starts or the ends are missing");
  const Axes axes = axes_or_leading(node.moved_integers("axes", 10, 3), starts->size(), x.rank());
  const Shape steps = node.has_input(4) ? node.known_integers(4) : Shape(axes.size(), 1);
  require(ends->size() == axes.size() && steps.size() == axes.size(),
          "the starts, ends and steps differ in number");

  Slice all = {Shape(x.rank(), 0), Shape(x.rank(), 1)};
  Shape shape = x.shape();
  for (size_t index = 0; index < axes.size(); ++index) {
    const int axis = axes[index];
    const Run run = resolve_run((*starts)[index], (*ends)[index], steps[index], shape[axis]);
    all.starts[axis] = run.start;
    all.steps[axis] = run.step;
    shape[axis] = run.count;
  }
  return slice(x, all.starts, all.steps, shape);
}

Bindings split(const OpNode& node) {
  const Value x = node.input(0);
  const int axis = resolve_axis(node.integer("axis", 0), x.rank());
  const int count = node.output_count();
  require(node.integer("num_outputs", count) == count, "num_outputs differs from the number of outputs");
  Shape sizes = node.moved_integers("split", 13, 1).value_or(Shape{});
  if (sizes.empty()) {
    require(node.opset() >= 18 || x.extent(axis) % count == 0, "the extent does not divide into {} parts",
            count);
    sizes = chunk_sizes(x.extent(axis), std::max<int64_t>(ceil_div(x.extent(axis), count), 1));
    sizes.resize(count, 0);
  }
  require(sizes.size() == count, "it has {} sizes for {} outputs", sizes.size(), count);
  const std::vector<Value> parts = split_into(x, axis, sizes);
  return {parts.begin(), parts.end()};
}

Value concatenate(const OpNode& node) {
  std::vector<Value> parts = node.inputs();
  // PyTorch lets an empty vector join tensors of any rank, and exports it so.
  const auto is_empty_vector = [](Value part) { return part.shape() == Shape{0}; };
  if (!std::all_of(parts.begin(), parts.end(), is_empty_vector)) std::erase_if(parts, is_empty_vector);
  return concat(parts, resolve_axis(node.required<int64_t>("axis"), parts[0].rank()));
}

// The element that a position outside [0, extent) repeats.
int64_t repeated_position(int64_t position, int64_t extent, std::string_view mode) {
  if (mode == "edge" || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t period = mode == "wrap" ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

Value pad_by_repeating(Value x, int axis, int64_t before, int64_t after, std::string_view mode) {
  x = pad_axis(x, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  if (before <= 0 && after <= 0) return x;
  before = std::max<int64_t>(before, 0);
  const int64_t extent = x.extent(axis);
  require(extent > 0, "an empty axis has nothing to repeat");
  const int64_t length = pad_axis(x, axis, before, std::max<int64_t>(after, 0)).extent(axis);
  require_short_table(length);
  Shape positions(length);
  for (int64_t index = 0; index < positions.size(); ++index) {
    positions[index] = repeated_position(index - before, extent, mode);
  }
  return take_at(x, positions, axis);
}

Value pad_fill(const OpNode& node, Value x) {
  if (node.opset() < 11) return scalar_like(x, node.real("value", 0));
  const bool given = node.has_input(2) && element_count(numbers_of(node.binding(2)).shape()) != 0;
  return given ? reshape(numbers_of(node.binding(2)), {}) : scalar_like(x, 0);
}

Value pad_as_told(const OpNode& node, Value x) {
  const Shape pads = node.moved_integers("pads", 11, 1).value_or(Shape{});
  const Axes axes =
      node.has_input(3) ? resolve_axes(node.known_integers(3), x.rank()) : axes_between(0, x.rank());
  require(pads.size() == 2 * axes.size(), "it has {} pads for {} axes", pads.size(), axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t index = 0; index < axes.size(); ++index) {
    before[axes[index]] = pads[index];
    after[axes[index]] = pads[index + axes.size()];
  }

  const Value fill = pad_fill(node, x);
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return pad_or_crop(x, before, after, fill);
  for (int axis = 0; axis < x.rank(); ++axis) x = pad_by_repeating(x, axis, before[axis], after[axis], mode);
  return x;
}

Value center_crop_pad(const OpNode& node) {
  Value x = node.input(0);
  const Shape sizes = node.known_integers(1);
  const auto* given = node.find<Shape>("axes");
  const Axes axes =
      axes_or_leading(given != nullptr ? std::optional(*given) : std::nullopt, sizes.size(), x.rank());
  for (size_t index = 0; index < axes.size(); ++index) {
    require(sizes[index] >= 0, "an extent is negative");
    const int64_t growth = sizes[index] - x.extent(axes[index]);
    x = pad_axis(x, axes[index], growth / 2, growth - growth / 2);
  }
  return x;
}

Value triangle(const OpNode& node) {
  const Value x = node.input(0);
  const Value diagonal = iota(node.builder(), x.extent(-1), 1, 2) - iota(node.builder(), x.extent(-2), 0, 2);
  const Value edge = node.has_input(1) ? reshape(node.input(1), {}) : scalar_like(diagonal, 0);
  return zero_unless(node.flag("upper", true) ? less_equal(edge, diagonal) : less_equal(diagonal, edge), x);
}

}  // namespace

OpTable slicing_ops() {
  return {
      {"CenterCropPad", center_crop_pad}, {"Concat", concatenate}, {"Pad", moving<pad_as_told>},
      {"Slice", slice_as_told},           {"Split", split},        {"Trilu", triangle},
  };
}

}  // namespace outpace::onnx
