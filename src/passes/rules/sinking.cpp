// Moves permutes and reshapes toward the outputs. They meet and cancel on the way, and the maps that they
// pass land directly on the convolution or product before them.

#include <algorithm>

#include "passes/factors.h"
#include "passes/rule.h"
#include "passes/slicing.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

// Constants and broadcasts take on any view for free.
bool adapts(Rewrite& rewrite, Value operand) {
  return operand.kind() == Kind::broadcast || rewrite.is_constant(operand);
}

// What permute(_, order) turns into `value`, if that is a node of the graph.
Proposal before_permute(Value value, const Axes& order) {
  if (value.kind() != Kind::permute && value.kind() != Kind::reshape) return std::nullopt;
  const Value undone = permute(value, inverse_of(order));
  const Value simplest = spell(trace_rearrangement(undone), undone.shape());
  const bool cancels = simplest.kind() != Kind::permute && simplest.kind() != Kind::reshape;
  if (cancels) return simplest;
  const bool same = value.kind() == Kind::permute && attributes_of<Permute>(value).order == order;
  return same ? Proposal(value.input(0)) : std::nullopt;
}

struct Unpermuted {
  Axes order;
  std::vector<Value> operands;
};

// The root's operands before the one permute that they share. Those that are `free` need not have it.
template <typename Free>
std::optional<Unpermuted> shared_permute(Value root, const Free& free) {
  Unpermuted result{{}, inputs_of(root)};
  const auto leader = std::ranges::find_if(
      result.operands, [&](Value each) { return each.kind() == Kind::permute && !free(each); });
  if (leader == result.operands.end()) return std::nullopt;
  result.order = attributes_of<Permute>(*leader).order;
  for (Value& operand : result.operands) {
    const Proposal earlier =
        free(operand) ? permute(operand, inverse_of(result.order)) : before_permute(operand, result.order);
    if (!earlier) return std::nullopt;
    operand = *earlier;
  }
  return result;
}

Proposal permute_after_map(Rewrite& rewrite, Value root) {
  const auto shared = shared_permute(root, [&](Value operand) { return adapts(rewrite, operand); });
  return shared ? Proposal(permute(remap(root, shared->operands), shared->order)) : std::nullopt;
}

// Also joins transposed weights without transposing them.
Proposal permute_after_concat(Rewrite& /*rewrite*/, Value root) {
  const auto shared = shared_permute(root, [](Value /*operand*/) { return false; });
  if (!shared) return std::nullopt;
  return permute(concat(shared->operands, shared->order[attributes_of<Concat>(root).axis]), shared->order);
}

Proposal permute_after_pad(Rewrite& /*rewrite*/, Value root) {
  if (root.input(0).kind() != Kind::permute) return std::nullopt;
  const Axes order = attributes_of<Permute>(root.input(0)).order, back = inverse_of(order);
  const auto [before, after] = attributes_of<Pad>(root);
  return permute(pad(root.input(0).input(0), permuted(before, back), permuted(after, back), root.input(1)),
                 order);
}

Proposal permute_after_reduce(Rewrite& /*rewrite*/, Value root) {
  if (root.input(0).kind() != Kind::permute) return std::nullopt;
  const Axes order = attributes_of<Permute>(root.input(0)).order;
  const auto reduction = attributes_of<Reduce>(root);
  Axes axes;
  for (const int axis : reduction.axes) axes.push_back(order[axis]);
  return permute(reduce(reduction.op, root.input(0).input(0), axes), order);
}

Proposal before_reshape(Rewrite& rewrite, Value operand, const Shape& shape) {
  if (operand.kind() == Kind::broadcast) return reshape_as_broadcast(operand, shape);
  if (rewrite.is_constant(operand)) return reshape(operand, shape);
  if (operand.kind() == Kind::reshape && operand.input(0).shape() == shape) return operand.input(0);
  return std::nullopt;
}

Proposal reshape_after_map(Rewrite& rewrite, Value root) {
  std::vector<Value> operands = inputs_of(root);
  const auto leader = std::ranges::find_if(operands, [&](Value each) { return !adapts(rewrite, each); });
  if (leader == operands.end() || leader->kind() != Kind::reshape) return std::nullopt;
  const Shape shape = leader->input(0).shape();
  for (Value& operand : operands) {
    const Proposal earlier = before_reshape(rewrite, operand, shape);
    if (!earlier) return std::nullopt;
    operand = *earlier;
  }
  return reshape(remap(root, operands), root.shape());
}

// Passes a whole chain at once, where a broadcast fits both its ends but not the shapes between them.
Proposal rearrangement_after_map(Rewrite& /*rewrite*/, Value root) {
  if (root.input(0).kind() != Kind::reshape) return std::nullopt;
  const Rearrangement chain = trace_rearrangement(root.input(0));
  std::vector<Value> operands = inputs_of(root);
  operands[0] = chain.base;
  for (size_t index = 1; index < operands.size(); ++index) {
    const Proposal earlier =
        operands[index].kind() == Kind::broadcast ? broadcast_before(chain, operands[index]) : std::nullopt;
    if (!earlier) return std::nullopt;
    operands[index] = *earlier;
  }
  return spell({remap(root, operands), chain.loops}, root.shape());
}

// Reducing a short axis that a reshape split off is a map of slices. Models use either spelling.
Proposal reduce_as_slices(Rewrite& rewrite, Value root) {
  constexpr int64_t kMostSlices = 4;
  if (root.input(0).kind() != Kind::reshape) return std::nullopt;
  const Value split = root.input(0), x = split.input(0);
  const auto [op, axes] = attributes_of<Reduce>(root);
  if (axes.size() != 1 || split.extent(axes[0]) > kMostSlices || split.rank() <= x.rank())
    return std::nullopt;
  const bool through_map = x.kind() == Kind::map && rewrite.has_one_use(x) && rewrite.has_one_use(split);
  Proposal total;
  for (Box part = whole_box(root.shape()); part.starts[axes[0]] < split.extent(axes[0]);
       ++part.starts[axes[0]]) {
    const std::optional<Box> box = box_before_reshape(part, x.shape(), split.shape());
    if (!box || (total && total->shape() != box->shape)) return std::nullopt;
    const Value term = through_map ? map_of_slices(x, *box) : sliced(x, *box);
    total = total ? map(op, {*total, term}) : term;
  }
  return total ? Proposal(reshape(*total, root.shape())) : std::nullopt;
}

}  // namespace

Family sinking_rules() {
  return {"sinking",
          {{"permute-after-map", permute_after_map, Roots(Kind::map)},
           {"permute-after-concat", permute_after_concat, Roots(Kind::concat), Eligible::everything},
           {"permute-after-pad", permute_after_pad, Roots(Kind::pad)},
           {"permute-after-reduce", permute_after_reduce, Roots(Kind::reduce)},
           {"reshape-after-map", reshape_after_map, Roots(Kind::map)},
           {"rearrangement-after-map", rearrangement_after_map, Roots(Kind::map)},
           {"reduce-as-slices", reduce_as_slices, Roots(Kind::reduce)}}};
}

}  // namespace outpace::passes
