// Keeps constants small and explicit. Large ones stay expressions until fold_constants, so that a weight
// is computed once however many rules touch it.

#include <algorithm>

#include "passes/repetition.h"
#include "passes/rule.h"
#include "passes/values.h"
#include "reference/constant_folding.h"

namespace outpace::passes {
namespace {

Proposal empty_tensor(Rewrite& /*rewrite*/, Value root) {
  if (element_count_of(root) > 0) return std::nullopt;
  return root.builder->constant(Tensor(root.dtype(), root.shape()));
}

Proposal map_before_broadcast(Rewrite& /*rewrite*/, Value root) {
  if (root.input(0).kind() != Kind::broadcast) return std::nullopt;
  std::vector<Value> operands = inputs_of(root);
  if (!std::ranges::all_of(operands, [](Value each) { return each.kind() == Kind::broadcast; }))
    return std::nullopt;
  Shape joint(root.rank(), 1);
  for (Value& operand : operands) {
    operand = compact(operand);
    for (int axis = 0; axis < root.rank(); ++axis) joint[axis] = std::max(joint[axis], operand.extent(axis));
  }
  for (Value& operand : operands) operand = broadcast(operand, joint);
  return broadcast(remap(root, operands), root.shape());
}

Proposal fold_small_constant(Rewrite& rewrite, Value root) {
  if (root.kind() == Kind::broadcast || !rewrite.is_constant(root)) return std::nullopt;
  if (element_count_of(root) > kSmallConstantSize || rewrite.is_left_to_run_time(root)) return std::nullopt;
  const bool shares_elements = root.kind() == Kind::reshape && root.input(0).kind() == Kind::constant;
  return root.builder->constant(shares_elements ? root.input(0).node().as<Tensor>().reshaped(root.shape())
                                                : rewrite.fold(root));
}

Value without_repetition(Value operand) {
  const Value source = compact(operand);
  if (source.kind() != Kind::constant || !repeats(source.node().as<Tensor>())) return operand;
  const auto tensor = attributes_of<Tensor>(source);
  Shape shape = tensor.shape();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (repeats_along(tensor, axis)) shape[axis] = 1;
  }
  const Tensor kept = tensor.gathered(shape, row_major_strides(tensor.shape()), 0);
  return broadcast(operand.builder->constant(kept), operand.shape());
}

Proposal compact_uniform_constant(Rewrite& /*rewrite*/, Value root) {
  const Kind kind = root.kind();
  const int count = static_cast<int>(root.node().inputs.size());
  for (int index = first_elementwise_operand(root.node()); index < count; ++index) {
    const Value operand = without_repetition(root.input(index));
    if (operand == root.input(index)) continue;
    Node node{kind, root.dtype(), root.shape(), root.node().inputs, root.node().attributes};
    for (; index < count; ++index) node.inputs[index] = without_repetition(root.input(index)).id;
    return root.builder->add(std::move(node));
  }
  return std::nullopt;
}

}  // namespace

Family constant_rules() {
  return {"constants",
          {{"empty-tensor", empty_tensor, Roots::all_but_leaves(), Eligible::everything},
           {"map-before-broadcast", map_before_broadcast, Roots(Kind::map), Eligible::everything},
           {"fold-small-constant", fold_small_constant, Roots::all_but_leaves(), Eligible::everything},
           {"compact-uniform-constant", compact_uniform_constant,
            Roots(Kind::map, Kind::gather, Kind::attention), Eligible::everything}}};
}

}  // namespace outpace::passes
