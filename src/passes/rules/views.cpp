// Shortens chains of views. A broadcast goes last, so that what it repeats stays small.

#include <algorithm>
#include <bit>

#include "passes/factors.h"
#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

Proposal merge_rearrangements(Rewrite& /*rewrite*/, Value root) {
  const Kind below = root.input(0).kind();
  if (root.kind() == Kind::reshape && below != Kind::reshape && below != Kind::permute) return std::nullopt;
  return spell(trace_rearrangement(root), root.shape());
}

Proposal broadcast_last(Rewrite& /*rewrite*/, Value root) {
  if (root.input(0).kind() != Kind::broadcast) return std::nullopt;
  if (element_count_of(root) == 0) return std::nullopt;
  const Value source = compact(root.input(0));
  const Shape shape = root.shape();
  switch (root.kind()) {
    case Kind::broadcast: return broadcast(source, shape);
    case Kind::permute: return broadcast(permute(source, attributes_of<Permute>(root).order), shape);
    case Kind::reshape: return reshape_as_broadcast(root.input(0), shape);
    case Kind::slice: break;
    default: return std::nullopt;
  }
  auto [starts, steps] = attributes_of<Slice>(root);
  Shape kept = shape;
  for (int axis = 0; axis < root.rank(); ++axis) {
    if (source.extent(axis) > 1) continue;
    starts[axis] = 0;
    steps[axis] = kept[axis] = 1;
  }
  return broadcast(slice(source, starts, steps, kept), shape);
}

bool same_fill(Value left, Value right) {
  if (left == right) return true;
  const std::optional<double> first = number_of(left), second = number_of(right);
  return is_float(left.dtype()) && first && second &&
         std::bit_cast<uint64_t>(*first) == std::bit_cast<uint64_t>(*second);
}

Proposal merge_pads(Rewrite& /*rewrite*/, Value root) {
  if (root.input(0).kind() != Kind::pad) return std::nullopt;
  const Value inner = root.input(0);
  if (!same_fill(root.input(1), inner.input(1))) return std::nullopt;
  auto [before, after] = attributes_of<Pad>(root);
  for (int axis = 0; axis < root.rank(); ++axis) {
    before[axis] += inner.node().as<Pad>().before[axis];
    after[axis] += inner.node().as<Pad>().after[axis];
  }
  return pad(inner.input(0), before, after, root.input(1));
}

Proposal flatten_concat(Rewrite& rewrite, Value root) {
  if (element_count_of(root) == 0) return std::nullopt;
  // A chain that appends one part at a time would otherwise copy all the earlier ones at every link.
  constexpr size_t kMostMovedParts = 128;
  const int axis = attributes_of<Concat>(root).axis;
  std::vector<Value> parts;
  for (const Value part : inputs_of(root)) {
    if (part.kind() == Kind::concat && attributes_of<Concat>(part).axis == axis &&
        part.node().inputs.size() < kMostMovedParts && rewrite.has_one_use(part)) {
      for (const Value inner : inputs_of(part)) parts.push_back(inner);
    } else if (part.extent(axis) > 0) {
      parts.push_back(part);
    }
  }
  return parts.size() == 1 ? parts[0] : concat(parts, axis);
}

Proposal window_of_one_tap(Rewrite& /*rewrite*/, Value root) {
  const Value x = root.input(0);
  const auto windows = attributes_of<Window>(root);
  if (element_count(windows.taps) != 1) return std::nullopt;
  Shape steps(x.rank() - windows.strides.size(), 1), positions = root.shape();
  steps.insert(steps.end(), windows.strides.begin(), windows.strides.end());
  positions.resize(x.rank());
  return reshape(slice(x, Shape(x.rank(), 0), steps, positions), root.shape());
}

}  // namespace

Family view_rules() {
  return {"views",
          {{"merge-rearrangements", merge_rearrangements, Roots(Kind::reshape, Kind::permute),
            Eligible::everything},
           {"broadcast-last", broadcast_last,
            Roots(Kind::broadcast, Kind::permute, Kind::reshape, Kind::slice), Eligible::everything},
           {"merge-pads", merge_pads, Roots(Kind::pad)},
           {"flatten-concat", flatten_concat, Roots(Kind::concat), Eligible::everything},
           {"window-of-one-tap", window_of_one_tap, Roots(Kind::window)}}};
}

}  // namespace outpace::passes
