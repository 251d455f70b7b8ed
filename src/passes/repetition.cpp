#include "passes/repetition.h"

#include <cstring>

namespace outpace::passes {
namespace {

bool is_uniform_along(const Tensor& tensor, int axis) {
  int64_t step = size_of(tensor.dtype());
  for (size_t inner = axis + 1; inner < tensor.shape().size(); ++inner) step *= tensor.shape()[inner];
  const int64_t block = step * tensor.shape()[axis];
  for (int64_t start = 0; start < tensor.byte_size(); start += block) {
    if (std::memcmp(tensor.bytes() + start, tensor.bytes() + start + step, block - step) != 0) return false;
  }
  return true;
}

}  // namespace

bool repeats_along(const Tensor& tensor, int axis) {
  return tensor.shape()[axis] > 1 && is_uniform_along(tensor, axis);
}

bool repeats(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.shape().size(); ++axis) {
    if (repeats_along(tensor, axis)) return true;
  }
  return false;
}

int first_elementwise_operand(const Node& node) {
  switch (node.kind) {
    case Kind::map: return 0;
    case Kind::gather: return 1;
    case Kind::attention: return 3;
    default: return static_cast<int>(node.inputs.size());
  }
}

bool has_repetitive_operand(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (size_t index = first_elementwise_operand(node); index < node.inputs.size(); ++index) {
      const Node* source = &graph[node.inputs[index]];
      while (source->kind == Kind::broadcast) source = &graph[source->inputs[0]];
      if (source->kind == Kind::constant && repeats(source->as<Tensor>())) return true;
    }
  }
  return false;
}

}  // namespace outpace::passes
