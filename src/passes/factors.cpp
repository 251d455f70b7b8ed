#include "passes/factors.h"

#include <algorithm>
#include <numeric>

#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr size_t kLongestChain = 8;

Factors coalesced(const Factors& loops) {
  Factors result;
  result.reserve(loops.size());
  for (const Factor loop : loops) {
    if (loop.extent == 1) continue;
    if (!result.empty() && result.back().stride == loop.extent * loop.stride) {
      result.back() = {result.back().extent * loop.extent, loop.stride};
    } else {
      result.push_back(loop);
    }
  }
  return result;
}

// `chain` lists views from the last to the first.
std::optional<Factors> compose(const std::vector<Value>& chain) {
  Factors loops;
  loops.reserve(kLongestChain);
  if (const int64_t count = element_count_of(chain[0]); count != 1) loops.push_back({count, 1});
  for (auto view = chain.rbegin(); view != chain.rend(); ++view) {
    if (view->kind() != Kind::permute) continue;
    const auto axes = split_into_axes(loops, view->input(0).node().shape);
    if (!axes) return std::nullopt;
    loops.clear();
    for (const int axis : view->node().as<Permute>().order) {
      loops.insert(loops.end(), (*axes)[axis].begin(), (*axes)[axis].end());
    }
    loops = coalesced(loops);
  }
  return loops;
}

// The base's axes of extent above one in the order of the loops, if no loop cuts through an axis.
std::optional<Axes> order_of_whole_axes(const Rearrangement& rearrangement) {
  const Shape& shape = rearrangement.base.node().shape;
  const Shape strides = row_major_strides(shape);
  Axes order;
  order.reserve(shape.size());
  for (const Factor loop : rearrangement.loops) {
    int64_t covered = 1;
    for (int axis = 0; axis < shape.size(); ++axis) {
      const bool inside =
          strides[axis] >= loop.stride && strides[axis] * shape[axis] <= loop.stride * loop.extent;
      if (shape[axis] == 1 || !inside) continue;
      order.push_back(axis);
      covered *= shape[axis];
    }
    if (covered != loop.extent) return std::nullopt;
  }
  return order;
}

// Completes `order` with the base's axes of extent one, placed where `shape` has its own.
Axes with_unit_axes(Axes order, const Shape& base, const Shape& shape) {
  int place = 0;
  for (int axis = 0; axis < base.size(); ++axis) {
    if (base[axis] != 1) continue;
    while (place < order.size() && place < shape.size() && shape[place] != 1) ++place;
    order.insert(order.begin() + place++, axis);
  }
  return order;
}

// Reshapes the base into one axis for each loop, then permutes. Loops of extent one keep their places.
Value reshape_then_permute(Value base, const Factors& loops) {
  Axes places;
  places.reserve(loops.size());
  for (int axis = 0; axis < loops.size(); ++axis) {
    if (loops[axis].extent > 1) places.push_back(axis);
  }
  Axes by_stride = places;
  std::ranges::sort(by_stride, [&](int left, int right) { return loops[left].stride > loops[right].stride; });
  Shape shape(loops.size(), 1);
  Axes order(loops.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t index = 0; index < places.size(); ++index) {
    shape[places[index]] = loops[by_stride[index]].extent;
    order[by_stride[index]] = places[index];
  }
  return permute(reshape(base, std::move(shape)), std::move(order));
}

// One loop for each axis of `shape`, if that is enough.
std::optional<Factors> one_loop_per_axis(const Factors& loops, const Shape& shape) {
  const auto axes = split_into_axes(loops, shape);
  if (!axes) return std::nullopt;
  Factors result;
  result.reserve(shape.size());
  for (const Factors& axis : *axes) {
    if (axis.size() > 1) return std::nullopt;
    result.push_back(axis.empty() ? Factor{1, 0} : axis[0]);
  }
  return result;
}

}  // namespace

std::optional<std::vector<Factors>> split_into_axes(const Factors& loops, const Shape& shape) {
  Factors left = loops;
  std::vector<Factors> axes(shape.size());
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    for (int64_t needed = shape[axis]; needed > 1;) {
      const Factor inner = left.back();
      const int64_t taken = std::min(needed, inner.extent);
      if (needed % taken != 0 || inner.extent % taken != 0) return std::nullopt;
      axes[axis].insert(axes[axis].begin(), {taken, inner.stride});
      needed /= taken;
      left.pop_back();
      if (taken < inner.extent) left.push_back({inner.extent / taken, inner.stride * taken});
    }
  }
  return axes;
}

Rearrangement trace_rearrangement(Value value) {
  if (element_count_of(value) == 0) return {value, {}};
  std::vector<Value> chain;
  chain.reserve(kLongestChain);
  for (Value view = value; chain.size() < kLongestChain; view = view.input(0)) {
    if (view.kind() != Kind::reshape && view.kind() != Kind::permute) break;
    chain.push_back(view);
  }
  for (; !chain.empty(); chain.pop_back()) {
    if (auto loops = compose(chain)) return {chain.back().input(0), std::move(*loops)};
  }
  return {value, coalesced({{element_count_of(value), 1}})};
}

Value spell(const Rearrangement& rearrangement, const Shape& shape) {
  const Value base = rearrangement.base;
  if (rearrangement.loops.size() <= 1) return reshape(base, shape);
  std::optional<Axes> order = order_of_whole_axes(rearrangement);
  if (order) order = with_unit_axes(std::move(*order), base.node().shape, shape);
  if (order && permuted(base.node().shape, *order) == shape) return permute(base, *order);
  if (const auto loops = one_loop_per_axis(rearrangement.loops, shape))
    return reshape_then_permute(base, *loops);
  return reshape(order ? permute(base, *order) : reshape_then_permute(base, rearrangement.loops), shape);
}

std::optional<Value> reshape_as_broadcast(Value value, const Shape& shape) {
  const Value source = compact(value);
  const Shape full = value.shape(), strides = row_major_strides(source.shape());
  Factors loops;
  for (int axis = 0; axis < full.size(); ++axis) {
    loops.push_back({full[axis], source.extent(axis) == 1 ? 0 : strides[axis]});
  }
  const auto axes = one_loop_per_axis(coalesced(loops), shape);
  if (!axes) return std::nullopt;
  Shape compact_shape;
  for (const Factor axis : *axes) compact_shape.push_back(axis.stride == 0 ? 1 : axis.extent);
  return broadcast(reshape(source, compact_shape), shape);
}

std::optional<Value> broadcast_before(const Rearrangement& rearrangement, Value value) {
  const auto axes = split_into_axes(rearrangement.loops, value.shape());
  if (!axes) return std::nullopt;
  Shape extents, strides;
  for (const Factors& axis : *axes) {
    for (const Factor loop : axis) {
      extents.push_back(loop.extent);
      strides.push_back(loop.stride);
    }
  }
  const std::optional<Value> split = reshape_as_broadcast(value, extents);
  if (!split) return std::nullopt;
  Axes order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int left, int right) { return strides[left] > strides[right]; });
  const Value in_base_order = broadcast(permute(compact(*split), order), permuted(extents, order));
  return reshape_as_broadcast(in_base_order, rearrangement.base.shape());
}

}  // namespace outpace::passes
