// Padding through the operators that give, take or change shapes.

#include "onnx/import/ops/helpers.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

Size product_of(const PaddedNode& call, const Sizes& sizes) {
  Size product = call.integer(1);
  for (const Size size : sizes) product = product * size;
  return product;
}

Bindings live_shape(const PaddedNode& call) {
  const Sizes extents = call.input(0).extents;
  const auto rank = std::ssize(extents);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  std::vector<Value> parts = {integer_vector(call.node.builder(), {})};
  const int64_t end = bound(call.node.integer("end", rank));
  for (int64_t axis = bound(call.node.integer("start", 0)); axis < end; ++axis)
    parts.push_back(reshape(call.padder.scalar(extents[axis], DType::i64), {1}));
  return {concat(parts, 0)};
}

Bindings live_total(const PaddedNode& call) {
  return {call.padder.scalar(product_of(call, call.input(0).extents), DType::i64)};
}

// Neighbouring axes of a reshape's operand, and those of its result that hold the same elements.
struct AxisGroup {
  Sizes from, to;
};

// As many groups as the formulas show, without the axes of extent one.
std::vector<AxisGroup> axis_groups(const PaddedNode& call, Sizes from, Sizes to) {
  for (Sizes* extents : {&from, &to}) std::erase_if(*extents, [](Size extent) { return extent.is(1); });
  std::vector<AxisGroup> groups;
  while (!from.empty() || !to.empty()) {
    AxisGroup& group = *groups.emplace(groups.begin());
    Size held = call.integer(1), wanted = held;
    do {
      const bool takes_more =
          !from.empty() && (to.empty() || call.padder.algebra().other_factor(wanted, held));
      Sizes &rest = takes_more ? from : to, &members = takes_more ? group.from : group.to;
      members.insert(members.begin(), rest.back());
      rest.pop_back();
      (takes_more ? held : wanted) = product_of(call, members);
    } while (held != wanted && (!from.empty() || !to.empty()));
    call.guard(call.padder.algebra().of(Op::equal, {held, wanted}));
  }
  return groups;
}

// For each place of the group's result, where its element lies among the group's padded operand.
Value source_positions(const PaddedNode& call, const AxisGroup& group) {
  const auto rank = static_cast<int>(group.to.size());
  Value live_position = call.padder.scalar(call.integer(0));
  for (int axis = 0; axis < rank; ++axis) {
    const Value position = call.padder.positions(group.to[axis], axis, rank);
    live_position = axis == 0 ? position : live_position * call.padder.scalar(group.to[axis]) + position;
  }
  Value source = scalar_like(live_position, 0);
  int64_t stride = 1;
  for (size_t axis = group.from.size(); axis-- > 1; stride *= group.from[axis].capacity()) {
    const Value extent = call.padder.scalar(greatest(group.from[axis], call.integer(1))),
                outer = live_position / extent;
    source = source + (live_position - outer * extent) * static_cast<double>(stride);
    live_position = outer;
  }
  return reshape(source + live_position * static_cast<double>(stride),
                 {element_count(capacities_of(group.to))});
}

// Moves `axis` past the next members of a group, and returns it.
size_t end_of(const Sizes& members, const Sizes& extents, size_t& axis) {
  for (size_t passed = 0; passed < members.size(); ++axis) passed += extents.at(axis).is(1) ? 0 : 1;
  return axis;
}

// If only the first axis on each side of a group varies, the live elements come first in both, and stay where
// they are. Otherwise they are gathered into their new places.
Bindings reshaped_to(const PaddedNode& call, const Padded& x, const Sizes& extents) {
  if (element_count(x.value.shape()) == 0 || element_count(capacities_of(extents)) == 0) {
    call.unify(product_of(call, x.extents), product_of(call, extents));
    return call.result(reshape(x.value, capacities_of(extents)), extents);
  }
  const std::vector<AxisGroup> groups = axis_groups(call, x.extents, extents);
  Shape flattened;
  for (const AxisGroup& group : groups) flattened.push_back(element_count(capacities_of(group.from)));
  Value y = reshape(x.value, flattened);
  const auto has_gaps = [](const Sizes& sizes) {
    return sizes.size() > 1 && std::any_of(sizes.begin() + 1, sizes.end(), std::mem_fn(&Size::varies));
  };
  for (int axis = 0; axis < std::ssize(groups); ++axis) {
    const AxisGroup& group = groups[axis];
    y = has_gaps(group.from) || has_gaps(group.to)
            ? take(y, source_positions(call, group), axis)
            : pad_axis(y, axis, 0, element_count(capacities_of(group.to)) - y.extent(axis));
  }
  // An axis that is a group by itself keeps its padding.
  Axes zeroed;
  size_t from = 0, to = 0;
  for (const AxisGroup& group : groups) {
    const size_t source = end_of(group.from, x.extents, from), target = end_of(group.to, extents, to);
    if (group.from.size() == 1 && group.to.size() == 1 && std::ranges::count(x.zeroed, source - 1) > 0)
      zeroed.push_back(static_cast<int>(target - 1));
  }
  return {call.padder.bound({reshape(y, capacities_of(extents)), extents, zeroed, x.range})};
}

Bindings reshape_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  const bool zero_copies = !call.node.flag("allowzero");
  Sizes extents = call.sizes(1);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (!extents[axis].is(0) || !zero_copies) continue;
    require(axis < x.extents.size(), "the input has no axis {}", axis);
    extents[axis] = x.extents[axis];
  }
  // A zero would copy the input's extent, which makes no difference if it is that extent.
  const auto is_copied = [&](size_t axis) {
    return zero_copies && axis < x.extents.size() && extents[axis] == x.extents[axis];
  };
  const auto open = std::ranges::find(extents, call.integer(-1));
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (!is_copied(axis) && (zero_copies || open != extents.end())) call.require_some(extents[axis]);
  }
  if (open != extents.end()) {
    // Equal factors cancel first, since a sum divides nothing but itself.
    *open = call.integer(1);
    Sizes above = x.extents, below;
    for (const Size extent : extents) {
      require(extent.highest() > 0, "an extent cannot be inferred");
      const auto same = std::ranges::find(above, extent);
      same != above.end() ? void(above.erase(same)) : below.push_back(extent);
    }
    *open = product_of(call, above) / product_of(call, below);
  }
  for (const Size extent : extents) call.guard(at_most(call.integer(0), extent));
  return reshaped_to(call, x, extents);
}

Bindings flatten_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  const int64_t given = call.node.integer("axis", 1);
  const auto middle =
      x.extents.begin() + (given == x.value.rank() ? given : resolve_axis(given, x.value.rank()));
  return reshaped_to(
      call, x, {product_of(call, {x.extents.begin(), middle}), product_of(call, {middle, x.extents.end()})});
}

Bindings squeeze_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  const Axes axes = resolve_axes(call.node.moved_integers("axes", 13, 1).value_or(Shape{}), x.value.rank());
  require_static(x, axes);
  Sizes extents;
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    const Size extent = x.extents[axis];
    if (axes.empty() && extent.varies()) call.guard(at_most(call.integer(2), extent));
    if (axes.empty() ? !extent.is(1) : std::ranges::count(axes, axis) == 0) extents.push_back(extent);
  }
  return {call.padder.bound({call.at_capacity({x.value})[0], extents, {}, x.range})};
}

Bindings unsqueeze_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  const Value y = call.at_capacity({x.value})[0];
  Axes axes = resolve_axes(call.node.moved_integers("axes", 13, 1).value(), y.rank());
  std::ranges::sort(axes);
  Sizes extents = x.extents;
  for (const int axis : axes) extents.insert(extents.begin() + axis, call.integer(1));
  return {call.padder.bound({y, extents, {}, x.range})};
}

Bindings transpose_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  const Value y = call.at_capacity({x.value})[0];
  Sizes extents(x.extents.rbegin(), x.extents.rend());
  const Axes order = resolve_axes(call.node.integers("perm", {}), y.rank());
  for (size_t axis = 0; axis < order.size(); ++axis) extents[axis] = x.extents[order[axis]];
  return call.result(y, extents);
}

Bindings expand_live(const PaddedNode& call) {
  const Sizes wanted = call.sizes(1), extents = broadcast_sizes(call.input(0).extents, wanted);
  const Padded x = aligned(call.input(0), extents);
  return {call.padder.bound({broadcast(x.value, capacities_of(extents)), extents, {}, x.range})};
}

Bindings tile_live(const PaddedNode& call) {
  const Sizes repeats = call.sizes(1);
  Padded x = call.input(0);
  require(repeats.size() == x.extents.size(), "it needs one repeat count for each axis");
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    if (repeats[axis].is(1)) continue;
    const Size period = x.extents[axis], extent = x.extents[axis] = period * repeats[axis];
    if (period.is(1) || extent.is(0)) {
      x.value = extent.is(0) ? slice_axis(x.value, axis, 0, 0) : broadcast(x.value, capacities_of(x.extents));
    } else {
      call.require_some(period);
      x.value = take(x.value, map(Op::rem, {call.padder.positions(extent, 0, 1), call.padder.scalar(period)}),
                     axis);
    }
  }
  return call.result(x.value, x.extents);
}

Bindings constant_of_live_shape(const PaddedNode& call) {
  const Sizes extents = call.sizes(0);
  return call.result(call.at_capacity({integer_vector(call.node.builder(), capacities_of(extents))})[0],
                     extents);
}

Bindings range_live(const PaddedNode& call) {
  const DType dtype = call.node.input(0).dtype();
  const auto whole_number = [&](int index) {
    const Value value = call.node.input(index);
    require(element_count(value.shape()) == 1 && value.dtype() == dtype,
            "its inputs must be numbers of one type");
    const Size size = call.padder.sizes_in(value, fmt::format("input {}", index))[0];
    const std::optional<Size> whole = is_float(dtype) ? call.padder.algebra().as_integer(size) : size;
    if (!whole || is_half(dtype)) fail_to_pad("a range of fractions");
    return *whole;
  };
  call.padder.read_together(call.node.inputs(), "a bound of the range");
  const Size start = whole_number(0), limit = whole_number(1), step = whole_number(2);
  if (step.varies() || step.is(0)) fail_to_pad("a step that varies");
  call.node.ignore("stash_type");
  const int64_t stride = std::abs(step.capacity());
  const Size span = step.capacity() > 0 ? limit - start : start - limit;
  const Size count = (greatest(span, call.integer(0)) + (stride - 1)) / stride,
             last = start + (count - 1) * step;
  const Value y =
      iota(call.node.builder(), count.capacity(), 0, 1, dtype) * static_cast<double>(step.capacity()) +
      call.padder.scalar(start, dtype);
  Padded result{y, {count}};
  if (!is_float(dtype)) result.range = step.capacity() > 0 ? std::pair(start, last) : std::pair(last, start);
  return {call.padder.bound(result)};
}

}  // namespace

PaddingRules shape_padding_rules() {
  return {
      {"ConstantOfShape", {constant_of_live_shape, {0}}},
      {"Expand", {expand_live, {1}}},
      {"Flatten", {flatten_live}},
      {"Range", {range_live, {0, 1, 2}}},
      {"Reshape", {reshape_live, {1}}},
      {"Shape", {live_shape}},
      {"Size", {live_total}},
      {"Squeeze", {squeeze_live}},
      {"Tile", {tile_live, {1}}},
      {"Transpose", {transpose_live}},
      {"Unsqueeze", {unsqueeze_live}},
  };
}

}  // namespace outpace::onnx
