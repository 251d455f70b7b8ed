// Padding through slices, concatenations and pads, whose offsets may be live sizes.

#include "onnx/import/ops/helpers.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

// `count` elements of one axis, from `start` on. Those beyond the operand are not live.
Padded run_of(const PaddedNode& call, Padded x, int axis, Size start, int64_t step, Size count) {
  if (count.is(0)) {
    x.value = slice_axis(x.value, axis, 0, 0);
  } else if (start.varies() || step < 0) {
    x.value = take(x.value,
                   call.padder.positions(count, 0, 1) * static_cast<double>(step) + call.padder.scalar(start),
                   axis);
  } else {
    Shape starts(x.value.rank(), 0), steps(x.value.rank(), 1), shape = x.value.shape();
    starts[axis] = start.capacity();
    steps[axis] = step;
    shape[axis] = std::min(count.capacity(), ceil_div(shape[axis] - starts[axis], step));
    x.value = slice(x.value, starts, steps, shape);
  }
  x.extents[axis] = count;
  return {Padder::fitted(x.value, x.extents), x.extents};
}

// A list that was an attribute before opset `since`.
Sizes moved_sizes(const PaddedNode& call, std::string_view name, int since, int index) {
  return call.node.opset() < since ? call.padder.constants(call.node.required<Shape>(name))
                                   : call.sizes(index);
}

Bindings slice_live(const PaddedNode& call) {
  constexpr int64_t kBeyondAnyAxis = int64_t{1} << 40;
  if (call.node.opset() >= 10)
    call.padder.read_together({call.input(1).value, call.input(2).value}, "a bound of the slice");
  const Sizes starts = moved_sizes(call, "starts", 10, 1), ends = moved_sizes(call, "ends", 10, 2);
  Padded x = call.input(0);
  const std::optional<Shape> given = call.node.moved_integers("axes", 10, 3);
  const Axes axes =
      given ? resolve_axes(*given, x.value.rank()) : axes_between(0, static_cast<int>(starts.size()));
  const Shape steps = call.node.has_input(4) ? call.node.known_integers(4) : Shape(axes.size(), 1);
  require(axes.size() <= x.value.rank() && starts.size() == axes.size() && ends.size() == axes.size() &&
              steps.size() == axes.size(),
          "the starts, ends and steps differ in number");
  const Size zero = call.integer(0);
  for (size_t index = 0; index < axes.size(); ++index) {
    const Size extent = x.extents[axes[index]];
    require(steps[index] != 0, "a step is zero");
    if (extent.is(0)) continue;
    const int64_t step = std::clamp(steps[index], -extent.capacity(), extent.capacity());
    const auto position = [&](Size bound, int64_t lowest) {
      bound = greatest(least(bound, call.integer(kBeyondAnyAxis)), call.integer(-kBeyondAnyAxis));
      bound = call.padder.algebra().of(Op::select, {at_most(zero, bound), bound, bound + extent});
      return least(greatest(bound, call.integer(lowest)), step > 0 ? extent : extent - 1);
    };
    const Size start = position(starts[index], 0), end = position(ends[index], step > 0 ? 0 : -1);
    const Size span = greatest(step > 0 ? end - start : start - end, zero);
    x = run_of(call, x, axes[index], start, step, (span + (std::abs(step) - 1)) / std::abs(step));
  }
  return {call.padder.bound(x)};
}

// Since opset 18 the last may be shorter.
Sizes equal_parts(const PaddedNode& call, Size extent) {
  const int count = call.node.output_count();
  require(call.node.integer("num_outputs", count) == count, "num_outputs is not the number of outputs");
  const Size each = (extent + (count - 1)) / count;
  Sizes parts(count, each);
  if (call.node.opset() >= 18) parts.back() = extent - each * (count - 1);
  return parts;
}

Bindings split_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  const int axis = resolve_axis(call.node.integer("axis", 0), x.value.rank());
  const bool lists_sizes = call.node.has_input(1) && call.node.opset() >= 13;
  if (!lists_sizes && (!x.extents[axis].varies() || call.node.find<Shape>("split") != nullptr))
    return call.along_static({axis});
  const Sizes counts = lists_sizes ? call.sizes(1) : equal_parts(call, x.extents[axis]);
  require(counts.size() == call.node.output_count(), "it needs a size for each output");
  Bindings results;
  Size start = call.integer(0);
  for (const Size count : counts) {
    results.push_back(call.padder.bound(run_of(call, x, axis, start, 1, count)));
    start = start + count;
  }
  call.guard(call.padder.algebra().of(Op::equal, {start, x.extents[axis]}));
  return results;
}

Bindings concat_live(const PaddedNode& call) {
  std::vector<Padded> parts;
  for (int index = 0; index < call.node.input_count(); ++index) {
    // PyTorch lets an empty vector join tensors of any rank.
    if (call.input(index).value.shape() != Shape{0}) parts.push_back(call.input(index));
  }
  const int axis = resolve_axis(call.node.required<int64_t>("axis"), parts.at(0).value.rank());
  Sizes common = parts[0].extents;
  for (const Padded& part : parts) {
    require(part.extents.size() == common.size(), "the parts differ in rank");
    for (size_t other = 0; other < common.size(); ++other) {
      if (other != axis) common[other] = call.unify(common[other], part.extents[other]);
    }
  }
  // Parts that follow static ones only are joined at once, so that each can be written in place.
  std::vector<Value> leading;
  std::optional<Padded> whole;
  Size total = call.integer(0);
  for (const Padded& part : parts) {
    common[axis] = part.extents[axis];
    const Value value = Padder::fitted(part.value, common);
    if (whole) {
      whole = appended(call, *whole, {value, common}, axis);
      continue;
    }
    leading.push_back(value);
    common[axis] = total = total + part.extents[axis];
    if (total.varies() || &part == &parts.back()) whole = Padded{concat(leading, axis), common};
  }
  return {call.padder.bound(whole.value())};
}

// Where each place of a padded axis finds its element, given its distance from the operand's start.
Value repeated_positions(Value offset, Value extent, std::string_view mode) {
  const Value last = extent - 1, zero = scalar_like(offset, 0);
  if (mode == "edge") return map(Op::min, {maximum(offset, 0), last});
  const Value period = mode == "wrap" ? extent : maximum(last * 2, 1);
  Value phase = map(Op::rem, {offset, period});
  phase = select(less(phase, zero), phase + period, phase);
  return select(less(phase, extent), phase, period - phase);
}

Bindings pad_live(const PaddedNode& call) {
  const OpNode& node = call.node;
  const Sizes pads = moved_sizes(call, "pads", 11, 1);
  Padded x = call.input(0);
  const int rank = x.value.rank();
  const Axes axes = node.has_input(3) ? resolve_axes(node.known_integers(3), rank) : axes_between(0, rank);
  require(pads.size() == 2 * axes.size(), "it has {} pads for {} axes", pads.size(), axes.size());
  const bool has_fill = node.has_input(2) && element_count(node.input(2).shape()) != 0;
  const Value fill = has_fill ? reshape(node.input(2), {})
                              : scalar_like(x.value, node.opset() < 11 ? node.real("value", 0) : 0);
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  for (size_t index = 0; index < axes.size(); ++index)
    x = padded_along(call, x, axes[index], pads[index], pads[index + axes.size()], fill, mode);
  return {call.padder.bound(x)};
}

}  // namespace

Padded padded_along(const PaddedNode& call, Padded x, int axis, Size before, Size after, Value fill,
                    std::string_view mode) {
  if (before.is(0) && after.is(0)) return x;
  // Negative amounts crop first.
  const Size zero = call.integer(0), start = greatest(zero - before, zero);
  const Size extent = x.extents[axis] - start + least(after, zero);
  call.guard(at_most(call.integer(1), extent));
  x = run_of(call, x, axis, start, 1, extent);
  before = greatest(before, zero);
  Sizes extents = x.extents;
  const Size total = extents[axis] = before + extent + greatest(after, zero);
  const int rank = x.value.rank();
  if (mode == "constant" && !before.varies()) {
    const Value masked = after.highest() > 0 && extent.varies()
                             ? select(call.padder.is_live(x, {axis}), x.value, fill)
                             : x.value;
    Shape befores(rank, 0), afters(rank, 0);
    befores[axis] = before.capacity();
    afters[axis] = total.capacity() - before.capacity() - masked.extent(axis);
    return {pad_or_crop(masked, befores, afters, fill), extents};
  }
  const Value offset = call.padder.positions(total, 0, 1) - call.padder.scalar(before),
              live = call.padder.scalar(extent);
  if (mode != "constant") return {take(x.value, repeated_positions(offset, live, mode), axis), extents};
  return {select(along_axis(less(-1, offset) & less(offset, live), axis, rank), take(x.value, offset, axis),
                 fill),
          extents};
}

Padded appended(const PaddedNode& call, const Padded& first, const Padded& second, int axis) {
  const Size offset = first.extents[axis];
  Sizes extents = first.extents;
  extents[axis] = offset + second.extents[axis];
  if (!offset.varies() || second.extents[axis].is(0))
    return {concat({first.value, second.value}, axis), extents};
  return {Padder::fitted(append(first.value, second.value, call.padder.scalar(offset), axis), extents),
          extents};
}

PaddingRules slicing_padding_rules() {
  return {
      {"Concat", {concat_live}},
      {"Pad", {pad_live, {1}}},
      {"Slice", {slice_live, {1, 2}}},
      {"Split", {split_live, {1}}},
  };
}

}  // namespace outpace::onnx
