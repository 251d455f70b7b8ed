#include "plan/storage_type.h"

#include <algorithm>
#include <cmath>

#include "region/fusion.h"

namespace outpace {
namespace {

constexpr float kLargestHalf = 65504;
constexpr int64_t kSmallTensor = 4096;
constexpr int64_t kSmallConstant = int64_t{1} << 20;

bool exceeds_half(const Tensor& tensor) {
  if (tensor.dtype() != DType::f32) return tensor.dtype() == DType::f64;
  const float* values = tensor.data<float>();
  return std::any_of(values, values + tensor.size(),
                     [](float value) { return std::abs(value) > kLargestHalf && std::isfinite(value); });
}

bool map_needs_range(const Graph& graph, const Node& node, bool inherited) {
  switch (node.as<Op>()) {
    case Op::exp:
    case Op::sinh:
    case Op::cosh:
    case Op::pow: return true;
    case Op::mul: return inherited || node.inputs[0] == node.inputs[1];
    case Op::cast: return inherited || size_of(graph[node.inputs[0]].dtype) > 1;
    case Op::sign:
    case Op::sin:
    case Op::cos:
    case Op::tanh:
    case Op::erf:
    case Op::sigmoid: return false;
    default: return inherited && node.dtype != DType::boolean;
  }
}

}  // namespace

DType operand_type(DType dtype, Precision precision) {
  if (dtype != DType::f32) return dtype;
  if (precision == Precision::fp16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

std::vector<DType> storage_types(const Graph& graph, Precision precision) {
  const bool halves = operand_type(DType::f32, precision) != DType::f32;
  const auto consumers = consumers_of(graph);
  std::vector<bool> needs_range(graph.size());
  std::vector<DType> types;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool inherited =
        std::any_of(node.inputs.begin(), node.inputs.end(), [&](NodeId input) { return needs_range[input]; });
    switch (node.kind) {
      case Kind::constant: {
        // Scanning weights would cost time, and an anchor takes them in its own type regardless.
        const bool weights = std::all_of(consumers[id].begin(), consumers[id].end(),
                                         [&](NodeId consumer) { return is_anchor(graph, graph[consumer]); });
        needs_range[id] = halves && !weights && exceeds_half(node.as<Tensor>());
        break;
      }
      case Kind::map: needs_range[id] = map_needs_range(graph, node, inherited); break;
      case Kind::reduce: {
        const Op op = node.as<Reduce>().op;
        needs_range[id] = inherited || op == Op::mul || (op == Op::add && !looped_axes(graph, node).empty());
        break;
      }
      case Kind::gather: needs_range[id] = needs_range[node.inputs[0]]; break;
      case Kind::conv:
      case Kind::matmul:
      case Kind::attention:
      case Kind::softmax:
      case Kind::norm: break;
      default: needs_range[id] = inherited;
    }
    const bool small =
        element_count(node.shape) <= (node.kind == Kind::constant ? kSmallConstant : kSmallTensor);
    types.push_back(needs_range[id] || small ? node.dtype : operand_type(node.dtype, precision));
  }
  return types;
}

}  // namespace outpace
