// Padding through the operators that take indices or find them.

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/scatter.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

// The least and the greatest of the live indices, if the host knows them.
std::optional<std::pair<Size, Size>> range_of_indices(const PaddedNode& call, const Padded& indices) {
  const std::optional<Tensor> known =
      padded_axes(indices).empty() ? call.node.context().fold(indices.value) : std::nullopt;
  if (!known || known->size() == 0) return indices.range;
  const auto [lowest, highest] = std::ranges::minmax(known->integers());
  return std::pair(call.integer(lowest), call.integer(highest));
}

Bindings gather_live(const PaddedNode& call) {
  const Padded data = call.input(0), indices = call.input(1);
  const int axis = resolve_axis(call.node.integer("axis", 0), data.value.rank());
  const Value y = call.at_capacity({data.value, live_indices(call, indices, data.extents[axis])})[0];
  const Sizes leading = joined_sizes({data.extents.begin(), data.extents.begin() + axis}, indices.extents, 0);
  return call.result(y, joined_sizes(leading, data.extents, axis + 1));
}

Bindings gather_live_elements(const PaddedNode& call) {
  const Padded data = call.input(0), indices = call.input(1);
  require_rank(indices.value, data.value.rank(), "the indices");
  const int axis = resolve_axis(call.node.integer("axis", 0), data.value.rank());
  Sizes read = indices.extents;
  read[axis] = data.extents[axis];
  for (size_t other = 0; other < read.size(); ++other) call.guard(at_most(read[other], data.extents[other]));
  const Value y =
      call.at_capacity({Padder::fitted(data.value, read), live_indices(call, indices, read[axis])})[0];
  return call.result(y, indices.extents);
}

Value indices_or_zero(const PaddedNode& call, const Padded& indices, Size extent) {
  return cast(live_indices(call, indices, extent), DType::i64);
}

// The coordinates along the last axis of `tuples`, each for its own axis of `data`.
std::vector<Value> live_coordinates(const PaddedNode& call, const Padded& tuples, const Padded& data,
                                    Value (*convert)(const PaddedNode&, const Padded&, Size)) {
  const int last = resolve_axis(-1, tuples.value.rank());
  require_static(tuples, {last});
  require(tuples.value.extent(last) > 0 && tuples.value.extent(last) <= data.value.rank(),
          "the indices do not fit the data's rank");
  Sizes extents = tuples.extents;
  extents[last] = call.integer(1);
  std::vector<Value> coordinates(tuples.value.extent(last));
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    const Padded coordinate{slice_axis(tuples.value, last, static_cast<int64_t>(axis), 1), extents};
    coordinates[axis] = convert(call, coordinate, data.extents[axis]);
  }
  return coordinates;
}

Bindings gather_live_tuples(const PaddedNode& call) {
  if (call.node.integer("batch_dims", 0) != 0) fail_to_pad("batch_dims");
  const Padded data = call.input(0), tuples = call.input(1);
  const std::vector<Value> coordinates = live_coordinates(call, tuples, data, indices_or_zero);
  const Value y = call.at_capacity({data.value, concat(coordinates, tuples.value.rank() - 1)})[0];
  return call.result(
      y, joined_sizes({tuples.extents.begin(), tuples.extents.end() - 1}, data.extents, coordinates.size()));
}

// Checks the live indices, and makes the others out of range.
Value indices_or_beyond(const PaddedNode& call, const Padded& indices, Size extent) {
  const Value live = indices_or_zero(call, indices, extent);
  if (!extent.varies()) checked_indices(call.node, live, extent.capacity());
  return select(call.padder.is_live(indices, padded_axes(indices)), live,
                scalar_like(live, static_cast<double>(extent.capacity())));
}

Bindings scatter_live_elements(const PaddedNode& call) {
  require_rank(call.input(1).value, call.input(0).value.rank(), "the indices");
  require_rank(call.input(2).value, call.input(0).value.rank(), "the updates");
  const int axis = resolve_axis(call.node.integer("axis", 0), call.input(0).value.rank());
  Sizes extents = call.input(1).extents;
  for (size_t each = 0; each < extents.size(); ++each) {
    extents[each] = call.unify(extents[each], call.input(2).extents[each]);
    if (each == axis) continue;
    call.guard(at_most(extents[each], call.input(0).extents[each]));
    extents[each] = least(extents[each], call.input(0).extents[each]);
  }
  const Padded data = call.input(0);
  // Indices that were expanded stay so, because whole rows can then move.
  Padded indices{Padder::fitted(call.input(1).value, extents), extents};
  if (indices.value.kind() == Kind::broadcast) {
    const Value narrow = indices.value.input(0);
    for (int each = 0; each < narrow.rank(); ++each) {
      if (narrow.extent(each) == 1 && !extents[each].varies())
        indices.extents[each] = least(extents[each], call.integer(1));
    }
    indices.value = broadcast(narrow, capacities_of(indices.extents));
  }
  const Value targets =
      broadcast(indices_or_beyond(call, indices, data.extents[axis]), capacities_of(extents));
  return call.result(scatter_elements_in_range(call.node.with_inputs(
                         {data.value, targets, Padder::fitted(call.input(2).value, extents)})),
                     data.extents);
}

Bindings scatter_live_tuples(const PaddedNode& call) {
  const Padded updates = call.input(2);
  const int last = resolve_axis(-1, call.input(1).value.rank());
  const int64_t depth = call.input(1).value.extent(last);
  require(depth <= call.input(0).value.rank(), "the indices name more axes than the data has");
  Sizes wanted = joined_sizes(call.input(1).extents, call.input(0).extents, depth);
  wanted.erase(wanted.begin() + last);
  if (wanted.size() != updates.extents.size()) fail_to_pad("a shape of updates with another rank");
  for (size_t axis = 0; axis < wanted.size(); ++axis) call.unify(wanted[axis], updates.extents[axis]);
  const Padded data = call.input(0), tuples = call.input(1);
  const std::vector<Value> coordinates = live_coordinates(call, tuples, data, indices_or_beyond);
  const Value y = scatter_tuples_in_range(
      call.node.with_inputs({data.value, concat(coordinates, last), Padder::fitted(updates.value, wanted)}));
  return call.result(y, data.extents);
}

Bindings one_hot_live(const PaddedNode& call) {
  const Padded indices = call.input(0);
  const Value y = call.at_capacity({indices.value})[0];
  const int axis = resolve_axis(call.node.integer("axis", -1), y.rank());
  Sizes extents = indices.extents;
  extents.insert(extents.begin() + axis, call.integer(y.extent(axis)));
  return call.result(y, extents);
}

Bindings index_live(const PaddedNode& call) {
  const Size extent = call.sizes(1).at(0);
  const Padded indices = call.input(0);
  return call.result(cast(live_indices(call, indices, extent, false), DType::i64), indices.extents);
}

// A condition on sizes is a guard. Where it fails, the exact plan gives the message.
Bindings assert_live(const PaddedNode& call) {
  const Padded condition = call.input(0);
  const std::optional<Sizes> parts =
      padded_axes(condition).empty() ? call.padder.formulas_of(condition.value) : std::nullopt;
  if (!parts)
    return call.result(call.at_capacity({call.padder.masked(condition, padded_axes(condition), 1)})[0],
                       condition.extents);
  require(condition.value.dtype() == DType::boolean, "the condition must be boolean");
  for (const Size part : *parts) call.guard(part);
  call.node.ignore("message");
  return {condition.value};
}

}  // namespace

Sizes joined_sizes(Sizes first, const Sizes& second, size_t second_begins) {
  first.insert(first.end(), second.begin() + static_cast<int64_t>(second_begins), second.end());
  return first;
}

Value live_indices(const PaddedNode& call, const Padded& indices, Size extent, bool may_be_negative,
                   std::string_view noun) {
  require(!is_float(indices.value.dtype()) && indices.value.dtype() != DType::boolean,
          "each {} must be an integer", noun);
  const Size lowest = may_be_negative ? call.integer(0) - extent : call.integer(0);
  const auto range = range_of_indices(call, indices);
  if (range) {
    call.guard(at_most(lowest, range->first));
    call.guard(at_most(range->second, extent - 1));
    if (range->first.lowest() >= 0)
      return clamp(indices.value, 0, static_cast<double>(extent.capacity() - 1));
  }
  const Value x = call.padder.masked(indices, padded_axes(indices), 0);
  if (!extent.varies() && may_be_negative) return x;
  const Value index = cast(x, DType::i64), end = call.padder.scalar(extent, DType::i64);
  if (!range) {
    Value fits = less_equal(call.padder.scalar(lowest, DType::i64), index) & less(index, end);
    if (extent.is_on_device()) fits = fits | ~call.padder.is_live(indices, padded_axes(indices));
    ControlContext& context = ControlContext::of(call.node);
    context.check(zero_unless(~fits, end), {});
    context.check(zero_unless(~fits, index),
                  {.problem = fmt::format("{} {{0}} is out of range; it must be from {} to {{2}}", noun,
                                          may_be_negative ? "{1}" : "0")});
  }
  return clamp(select(less(index, 0), index + end, index), 0, static_cast<double>(extent.capacity() - 1));
}

PaddingRules indexing_padding_rules() {
  return {
      {"Gather", {gather_live}},
      {"GatherElements", {gather_live_elements}},
      {"GatherND", {gather_live_tuples}},
      {"OneHot", {one_hot_live}},
      {"Scatter", {scatter_live_elements}},
      {"ScatterElements", {scatter_live_elements}},
      {"ScatterND", {scatter_live_tuples}},
      {"ai.outpace.Assert", {assert_live, {0}}},
      {"ai.outpace.Index", {index_live, {1}}},
  };
}

}  // namespace outpace::onnx
