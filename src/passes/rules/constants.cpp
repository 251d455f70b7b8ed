// Keeps constants small and explicit. Large ones stay expressions until fold_constants, so that a weight
// is computed once however many rules touch it.

#include <algorithm>
#include <cstring>

#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int64_t kSmallConstant = 4096;  // elements

Proposal empty_tensor(Rewrite& /*rewrite*/, Value root) {
  if (element_count_of(root) > 0) return std::nullopt;
  return root.builder->constant(Tensor(root.dtype(), root.shape()));
}

Proposal map_before_broadcast(Rewrite& /*rewrite*/, Value root) {
  if (root.kind() != Kind::map) return std::nullopt;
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
  if (element_count_of(root) > kSmallConstant) return std::nullopt;
  return root.builder->constant(rewrite.fold(root));
}

bool is_uniform_along(const Tensor& tensor, int axis) {
  const int64_t step = row_major_strides(tensor.shape())[axis] * size_of(tensor.dtype());
  const int64_t block = step * tensor.shape()[axis];
  for (int64_t start = 0; start < tensor.byte_size(); start += block) {
    if (std::memcmp(tensor.bytes() + start, tensor.bytes() + start + step, block - step) != 0) return false;
  }
  return true;
}

Value without_repetition(Value operand) {
  const Value source = compact(operand);
  if (source.kind() != Kind::constant) return operand;
  const auto tensor = attributes_of<Tensor>(source);
  Shape shape = tensor.shape();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && is_uniform_along(tensor, axis)) shape[axis] = 1;
  }
  if (shape == tensor.shape()) return operand;
  const Tensor kept = tensor.gathered(shape, row_major_strides(tensor.shape()), 0);
  return broadcast(operand.builder->constant(kept), operand.shape());
}

// Operands that are read element by element: a map's, a gather's indices and attention's bias.
Proposal compact_uniform_constant(Rewrite& /*rewrite*/, Value root) {
  const Kind kind = root.kind();
  if (kind != Kind::map && kind != Kind::gather && kind != Kind::attention) return std::nullopt;
  const std::vector<Value> operands = inputs_of(root);
  std::vector<NodeId> inputs = root.node().inputs;
  const size_t first = kind == Kind::map ? 0 : (kind == Kind::gather ? 1 : 3);
  for (size_t index = first; index < inputs.size(); ++index)
    inputs[index] = without_repetition(operands[index]).id;
  if (inputs == root.node().inputs) return std::nullopt;
  return root.builder->add({kind, root.dtype(), root.shape(), inputs, root.node().attributes});
}

}  // namespace

Family constant_rules() {
  return {"constants",
          {{"empty-tensor", empty_tensor, Scope::everything},
           {"map-before-broadcast", map_before_broadcast, Scope::everything},
           {"fold-small-constant", fold_small_constant, Scope::everything},
           {"compact-uniform-constant", compact_uniform_constant, Scope::everything}}};
}

}  // namespace outpace::passes
