// Moves slices toward what produces their elements, and rejoins the pieces of one tensor.

#include <algorithm>
#include <numeric>

#include "passes/rule.h"
#include "passes/slicing.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

bool is_slice_of(Value value, Kind kind) {
  return value.kind() == Kind::slice && value.input(0).kind() == kind;
}

Proposal merge_slices(Rewrite& /*rewrite*/, Value root) {
  if (!is_slice_of(root, Kind::slice)) return std::nullopt;
  const Box inner = box_of(root.input(0));
  Box box = box_of(root);
  for (int axis = 0; axis < root.rank(); ++axis) {
    box.starts[axis] = inner.starts[axis] + box.starts[axis] * inner.steps[axis];
    box.steps[axis] *= inner.steps[axis];
  }
  return sliced(root.input(0).input(0), box);
}

Proposal slice_before_permute(Rewrite& /*rewrite*/, Value root) {
  if (!is_slice_of(root, Kind::permute)) return std::nullopt;
  const Axes order = attributes_of<Permute>(root.input(0)).order, back = inverse_of(order);
  const Box box = box_of(root);
  const Box earlier{permuted(box.starts, back), permuted(box.steps, back), permuted(box.shape, back)};
  return permute(sliced(root.input(0).input(0), earlier), order);
}

Proposal slice_before_reshape(Rewrite& /*rewrite*/, Value root) {
  if (!is_slice_of(root, Kind::reshape)) return std::nullopt;
  const Value x = root.input(0).input(0);
  const std::optional<Box> earlier = box_before_reshape(box_of(root), x.shape(), root.input(0).shape());
  return earlier ? Proposal(reshape(sliced(x, *earlier), root.shape())) : std::nullopt;
}

// Along one axis, cuts a box of step one down to the positions [first, first + extent) and counts from
// there. False if nothing is left.
bool clip(Box& box, int axis, int64_t first, int64_t extent) {
  const int64_t begin = std::max<int64_t>(box.starts[axis] - first, 0);
  const int64_t end = std::min(box.starts[axis] + box.shape[axis] - first, extent);
  box.starts[axis] = begin;
  box.shape[axis] = end - begin;
  return end > begin;
}

bool is_range(const Box& box, int axis) { return box.steps[axis] == 1 || box.shape[axis] == 1; }

Proposal slice_of_pad(Rewrite& /*rewrite*/, Value root) {
  if (!is_slice_of(root, Kind::pad)) return std::nullopt;
  const Value x = root.input(0).input(0), fill = root.input(0).input(1);
  auto [before, after] = attributes_of<Pad>(root.input(0));
  Box box = box_of(root);
  for (int axis = 0; axis < root.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    if (!is_range(box, axis)) return std::nullopt;
    const int64_t skipped = box.starts[axis];
    if (!clip(box, axis, before[axis], x.extent(axis))) return broadcast(fill, root.shape());
    before[axis] = std::max<int64_t>(before[axis] - skipped, 0);
    after[axis] = root.extent(axis) - box.shape[axis] - before[axis];
  }
  return pad(sliced(x, box), before, after, fill);
}

Proposal slice_of_concat(Rewrite& rewrite, Value root) {
  if (!is_slice_of(root, Kind::concat)) return std::nullopt;
  const Value whole = root.input(0);
  const int axis = attributes_of<Concat>(whole).axis;
  if (!is_range(box_of(root), axis)) return std::nullopt;
  std::vector<Value> pieces;
  const int64_t begin = root.node().as<Slice>().starts[axis], end = begin + root.extent(axis);
  int64_t first = 0;
  for (const Value part : inputs_of(whole)) {
    const int64_t extent = part.extent(axis);
    if (first < end && first + extent > begin) {
      Box box = box_of(root);
      if (clip(box, axis, first, extent)) pieces.push_back(sliced(part, box));
    }
    first += extent;
  }
  if (pieces.size() == 1) return pieces[0];
  // Two concatenations of the same parts could not both be written in place.
  return rewrite.has_one_use(whole) ? Proposal(concat(pieces, axis)) : std::nullopt;
}

// One slice for both, if `second` continues `first` along `axis`.
Proposal joined_slices(Value first, Value second, int axis) {
  if (first.kind() != Kind::slice || second.kind() != Kind::slice) return std::nullopt;
  Box box = box_of(first), next = box_of(second);
  if (first.input(0) != second.input(0) || box.steps != next.steps) return std::nullopt;
  next.starts[axis] -= box.shape[axis] * box.steps[axis];
  if (next.starts != box.starts) return std::nullopt;
  box.shape[axis] += next.shape[axis];
  return sliced(first.input(0), box);
}

std::vector<Value> with_neighbours_joined(const std::vector<Value>& parts, int axis) {
  std::vector<Value> result;
  for (const Value part : parts) {
    if (const Proposal joined = result.empty() ? std::nullopt : joined_slices(result.back(), part, axis)) {
      result.back() = *joined;
    } else {
      result.push_back(part);
    }
  }
  return result;
}

Proposal concat_of_slices(Rewrite& /*rewrite*/, Value root) {
  const int axis = attributes_of<Concat>(root).axis;
  const std::vector<Value> parts = with_neighbours_joined(inputs_of(root), axis);
  return parts.size() == 1 ? parts[0] : concat(parts, axis);
}

// concat(parts, axis), without expanding the other axes along which all the parts repeat.
Value compact_concat(std::vector<Value> parts, int axis, const Shape& shape) {
  Shape joint(shape.size(), 1);
  for (const Value part : parts) {
    std::ranges::transform(joint, compact(part).shape(), joint.begin(), std::ranges::max);
  }
  for (Value& part : parts) {
    joint[axis] = part.extent(axis);
    part = broadcast(compact(part), joint);
  }
  return broadcast(concat(parts, axis), shape);
}

// concat(pieces, axis) without a concatenation of computed values, if the pieces are constants, slices
// of one tensor, or one function of such pieces.
Proposal rejoined(Rewrite& rewrite, const std::vector<Value>& pieces, int axis, const Shape& shape,
                  int depth) {
  if (std::ranges::all_of(pieces, [&](Value piece) { return rewrite.is_constant(piece); })) {
    return compact_concat(pieces, axis, shape);
  }
  if (const auto joined = with_neighbours_joined(pieces, axis); joined.size() == 1) return joined[0];
  if (depth == 0 || pieces[0].kind() != Kind::map) return std::nullopt;
  const Op op = attributes_of<Op>(pieces[0]);
  const auto is_alike = [&](Value piece) {
    return is_map(piece, op) && rewrite.has_one_use(piece) &&
           piece.input(0).dtype() == pieces[0].input(0).dtype();
  };
  if (!std::ranges::all_of(pieces, is_alike)) return std::nullopt;
  std::vector<Value> operands;
  for (int index = 0; index < arity(op); ++index) {
    std::vector<Value> inner = pieces;
    for (Value& piece : inner) piece = piece.input(index);
    const Proposal operand = rejoined(rewrite, inner, axis, shape, depth - 1);
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  return remap(pieces[0], operands);
}

// concat(x[0] - a, x[1] - b) is x - concat(a, b).
Proposal concat_of_maps(Rewrite& rewrite, Value root) {
  constexpr int kDeepestChain = 6;
  return rejoined(rewrite, inputs_of(root), attributes_of<Concat>(root).axis, root.shape(), kDeepestChain);
}

// Constant indices along `data`'s `axis` as a range of `box`, if they are evenly spaced along one result
// axis. Gives that result axis, or -1 if there is only one index.
std::optional<int> indices_as_range(Rewrite& rewrite, Value indices, int64_t extent, int axis, Box& box) {
  if (extent == 1) return -1;  // every index is clamped to zero
  if (!rewrite.is_constant(indices)) return std::nullopt;
  const Shape shape = compact(indices).shape();
  const int64_t count = element_count(shape);
  const auto along = std::ranges::find(shape, count);
  if (count > extent || (count > 1 && along == shape.end())) return std::nullopt;
  Shape positions = rewrite.fold(compact(indices)).integers();
  for (int64_t& position : positions)
    position = std::clamp<int64_t>(position + (position < 0 ? extent : 0), 0, extent - 1);
  const int64_t step = count == 1 ? 1 : positions[1] - positions[0];
  for (int64_t index = 1; index < count; ++index) {
    if (step == 0 || positions[index] - positions[index - 1] != step) return std::nullopt;
  }
  box.starts[axis] = positions[0];
  box.steps[axis] = step;
  box.shape[axis] = count;
  return count == 1 ? -1 : static_cast<int>(along - shape.begin());
}

Proposal gather_as_slice(Rewrite& rewrite, Value root) {
  const Value data = root.input(0);
  Axes targets = attributes_of<Gather>(root).sources;
  Box box = whole_box(data.shape());
  Shape shape(root.rank(), 1);
  for (int axis = 0, input = 1; axis < data.rank(); ++axis) {
    if (targets[axis] != Gather::kIndexed) {
      box.shape[axis] = root.extent(targets[axis]);
    } else if (const auto target =
                   indices_as_range(rewrite, root.input(input++), data.extent(axis), axis, box)) {
      targets[axis] = *target;
    } else {
      return std::nullopt;
    }
    if (box.shape[axis] == 1) continue;
    if (shape[targets[axis]] > 1) return std::nullopt;  // a diagonal
    shape[targets[axis]] = box.shape[axis];
  }
  Axes order(data.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int axis) { return targets[axis]; });
  return broadcast(reshape(permute(sliced(data, box), order), shape), root.shape());
}

}  // namespace

Family slice_rules() {
  return {"slices",
          {{"merge-slices", merge_slices, Roots(Kind::slice)},
           {"slice-before-permute", slice_before_permute, Roots(Kind::slice)},
           {"slice-before-reshape", slice_before_reshape, Roots(Kind::slice)},
           {"slice-of-pad", slice_of_pad, Roots(Kind::slice)},
           {"slice-of-concat", slice_of_concat, Roots(Kind::slice)},
           {"concat-of-slices", concat_of_slices, Roots(Kind::concat)},
           {"concat-of-maps", concat_of_maps, Roots(Kind::concat)},
           {"gather-as-slice", gather_as_slice, Roots(Kind::gather)}}};
}

}  // namespace outpace::passes
