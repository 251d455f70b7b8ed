#include "reference/evaluator.h"

#include <algorithm>

#include "base/error.h"
#include "reference/kernels.h"

namespace outpace {
namespace {

void check_inputs(const Graph& graph, const std::vector<Tensor>& inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail(ErrorKind::bad_input, "the model takes {} inputs, but {} were given", graph.inputs.size(),
         inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Node& node = graph[graph.inputs[i].node];
    if (inputs[i].dtype() == node.dtype && inputs[i].shape() == node.shape) continue;
    fail(ErrorKind::bad_input, "input '{}' must be {}[{}], but is {}[{}]", graph.inputs[i].name,
         name_of(node.dtype), to_string(node.shape), name_of(inputs[i].dtype()),
         to_string(inputs[i].shape()));
  }
}

// For each node, the last one that reads it; for outputs, a number past the last node.
std::vector<NodeId> last_readers(const Graph& graph) {
  std::vector<NodeId> last(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId input : graph[id].inputs) last[input] = id;
  }
  for (const Port& port : graph.outputs) last[port.node] = graph.size();
  return last;
}

Tensor first_positions(int64_t count, const Shape& shape) {
  Tensor flags = Tensor::zeros(DType::boolean, shape);
  std::fill_n(flags.bytes(), std::clamp<int64_t>(count, 0, shape[0]), std::byte{1});
  return flags;
}

Tensor appended(const std::vector<Tensor>& inputs, int axis, const Shape& shape) {
  Shape kept = inputs[0].shape(), rest = kept;
  kept[axis] = std::clamp<int64_t>(inputs[2].get(0).integer, 0, kept[axis]);
  rest[axis] -= kept[axis];
  return reference::concat({inputs[0].gathered(kept, row_major_strides(inputs[0].shape()), 0), inputs[1],
                            Tensor::zeros(inputs[0].dtype(), rest)},
                           axis, shape);
}

}  // namespace

std::vector<NodeId> operands_of(const Graph& graph, const Node& node) {
  std::vector<NodeId> operands = node.inputs;
  for (NodeId& operand : operands) {
    while (node.kind == Kind::map && graph[operand].kind == Kind::broadcast)
      operand = graph[operand].inputs[0];
  }
  return operands;
}

Tensor evaluate_node(const Node& node, const std::vector<Tensor>& inputs) {
  ensure(inputs.size() == node.inputs.size(), "a node is evaluated with a tensor for each input");
  const Shape& shape = node.shape;
  if (element_count(shape) == 0) return {node.dtype, shape};
  if (const auto* packing = std::get_if<PackedWeights>(&node.attributes))
    return reference::packed_matmul(inputs, *packing);
  if ((node.kind == Kind::matmul || node.kind == Kind::conv) && inputs[1].dtype() == DType::u8)
    return evaluate_node(node, {reference::float8_numbers(inputs[0]), reference::float8_numbers(inputs[1])});
  switch (node.kind) {
    case Kind::constant: return node.as<Tensor>();
    case Kind::map: return reference::map(node.as<Op>(), inputs, node.dtype, shape);
    case Kind::reduce: return reference::reduce(inputs[0], node.as<Reduce>(), shape);
    case Kind::gather: return reference::gather(inputs, node.as<Gather>(), shape);
    case Kind::reshape: return inputs[0].reshaped(shape);
    case Kind::permute: return reference::permute(inputs[0], node.as<Permute>().order);
    case Kind::broadcast: return inputs[0].gathered(shape, broadcast_strides(inputs[0].shape()), 0);
    case Kind::slice: return reference::slice(inputs[0], node.as<Slice>(), shape);
    case Kind::pad: return reference::pad(inputs[0], inputs[1], node.as<Pad>());
    case Kind::concat: return reference::concat(inputs, node.as<Concat>().axis, shape);
    case Kind::window: return reference::window(inputs[0], node.as<Window>(), shape);
    case Kind::prefix: return first_positions(inputs[0].get(0).integer, shape);
    case Kind::append: return appended(inputs, node.as<Append>().axis, shape);
    case Kind::matmul: return reference::matmul(inputs[0], inputs[1]);
    case Kind::conv: return reference::conv(inputs[0], inputs[1], node.as<Conv>(), shape);
    case Kind::softmax: return reference::softmax(inputs[0], node.as<Softmax>().axis);
    case Kind::norm: return reference::norm(inputs[0], node.as<Norm>());
    case Kind::attention: return reference::attention(inputs, node.as<Attention>());
    case Kind::scan: return reference::scan(inputs[0], node.as<Scan>());
    case Kind::sort: return reference::sort(inputs[0], node.as<Sort>(), shape);
    case Kind::scatter: return reference::scatter(inputs[0], inputs[1], inputs[2], node.as<Scatter>());
    case Kind::suppress: return reference::suppress(inputs, shape);
    case Kind::fourier: return reference::fourier(inputs[0], inputs[1], shape);
    case Kind::recurrence: return reference::recurrence(inputs, node.as<Recurrence>(), shape);
    case Kind::custom: return reference::custom(inputs, node.as<Custom>());
    case Kind::input: break;
  }
  fail(ErrorKind::internal, "internal error: an input node cannot be evaluated");
}

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs) {
  check_inputs(graph, inputs);
  const std::vector<NodeId> last_reader = last_readers(graph);
  std::vector<Tensor> values(graph.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i].node] = inputs[i];
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.kind == Kind::input) continue;
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) operands.push_back(values[input]);
    values[id] = evaluate_node(node, operands);
    for (const NodeId input : node.inputs) {
      if (last_reader[input] == id) values[input] = {};
    }
  }
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Port& port : graph.outputs) outputs.push_back(values[port.node]);
  return outputs;
}

}  // namespace outpace
