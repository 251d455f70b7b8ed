#include "plan/demand.h"

#include <algorithm>

namespace outpace {
namespace {

bool is_zero(const Graph& graph, NodeId id) {
  if (graph[id].kind == Kind::broadcast) id = graph[id].inputs[0];
  return graph[id].kind == Kind::constant && element_count(graph[id].shape) == 1 &&
         graph[id].as<Tensor>().get(0).integer == 0;
}

}  // namespace

Demand::Demand(const Graph& graph, const Fusion& fusion, const LiveSizes& sizes, Bounds& bounds)
    : graph_(graph),
      bounds_(bounds),
      sizes_(graph.inputs[sizes.port].node),
      needed_(graph.size()),
      covered_(graph.size()) {
  bounds = Bounds(sizes.port, static_cast<int>(graph[sizes_].shape[0]));
  for (const Node& node : graph.nodes)
    true_within_.push_back(node.dtype == DType::boolean ? where_true(node) : Box());
  for (size_t port = 0; port < graph.outputs.size(); ++port) {
    const NodeId id = graph.outputs[port].node;
    Box box = whole(graph[id].shape);
    for (size_t axis = 0; port < sizes.outputs.size() && axis < box.size(); ++axis) {
      if (sizes.outputs[port][axis] >= 0) box[axis] = sizes.outputs[port][axis];
    }
    include(needed_[id], clipped(box, graph[id].shape));
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (!needed_[id] || is_empty(node)) continue;
    include(covered_[id], *needed_[id]);
    const auto is_in_group = [&](NodeId input) { return fusion.head[input] == fusion.head[id]; };
    if (fusion.head[id] != Fusion::kNone && std::ranges::none_of(node.inputs, is_in_group))
      include(covered_[fusion.head[id]], Box(*covered_[id]));
    const bool selects = node.kind == Kind::map && node.as<Op>() == Op::select;
    for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
      const NodeId input = node.inputs[operand];
      if (is_empty(graph[input])) continue;
      Box box = read_by(node, operand, *needed_[id]);
      for (size_t axis = 0; selects && operand == 1 && axis < box.size(); ++axis)
        box[axis] = bounds_.least(box[axis], true_within_[node.inputs[0]][axis]);
      include(needed_[input], box);
      if (fusion.head[id] != Fusion::kNone && fusion.head[input] == fusion.head[id])
        include(covered_[input], read_by(node, operand, *covered_[id]));
    }
  }
}

std::vector<Limit> Demand::limits_of(NodeId id, const std::optional<Box>& box) const {
  std::vector<Limit> limits;
  for (int axis = 0; box && axis < graph_[id].rank(); ++axis) {
    const int64_t extent = graph_[id].shape[axis];
    if (extent > 1 && bounds_.lowest((*box)[axis]) < extent)
      limits.push_back({Index::variable(axis, extent), (*box)[axis]});
  }
  return limits;
}

std::vector<Limit> Demand::limits_of_step(NodeId head) const {
  std::vector<Limit> limits = limits_of(head, covered_[head]);
  for (const int axis : looped_axes(graph_, graph_[head]))
    std::erase_if(limits, [&](const Limit& limit) { return limit.coordinate.uses_variable(axis); });
  return limits;
}

Demand::Box Demand::whole(const Shape& shape) {
  Box box(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) box[axis] = bounds_.constant(shape[axis]);
  return box;
}

Demand::Box Demand::clipped(Box box, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) box[axis] = bounds_.clipped(box[axis], shape[axis]);
  return box;
}

void Demand::include(std::optional<Box>& demand, const Box& more) {
  if (!demand) demand = more;
  for (size_t axis = 0; axis < more.size(); ++axis)
    (*demand)[axis] = bounds_.greatest((*demand)[axis], more[axis]);
}

// In each run of axes that holds the same elements on both sides, the outermost bounds them all.
Demand::Box Demand::reshaped(const Box& box, const Shape& from, const Shape& to) {
  Box result = whole(to);
  for (size_t source = 0, target = 0; target < to.size();) {
    const size_t outermost = target++;
    if (to[outermost] == 1) continue;
    int last = bounds_.constant(0);  // the row-major position of the box's last element
    int64_t held = 1, wanted = to[outermost];
    while (held != wanted) {
      if (held > wanted) {
        wanted *= to[target++];
      } else if (const size_t axis = source++; from[axis] > 1) {
        last = bounds_.sum(bounds_.times(last, from[axis]), bounds_.plus(box[axis], -1));
        held *= from[axis];
      }
    }
    result[outermost] = bounds_.divided_up(bounds_.plus(last, 1), wanted / to[outermost]);
  }
  return clipped(result, to);
}

// The place among the live sizes of a node that is one of them.
std::optional<int> Demand::size_in(NodeId id) const {
  while (graph_[id].kind == Kind::reshape) id = graph_[id].inputs[0];
  const Node& node = graph_[id];
  if (node.kind != Kind::slice || node.inputs[0] != sizes_) return std::nullopt;
  return static_cast<int>(node.as<Slice>().starts[0]);
}

Demand::Box Demand::where_true(const Node& node) {
  Box box = whole(node.shape);
  if (node.inputs.empty() || is_empty(node)) return box;
  const Box& operand = true_within_[node.inputs[0]];
  const Shape& from = graph_[node.inputs[0]].shape;
  if (node.kind == Kind::reshape) return reshaped(operand, from, node.shape);
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (node.kind == Kind::prefix) box[axis] = size_in(node.inputs[0]).value_or(box[axis]);
    if (node.kind == Kind::permute) box[axis] = operand[node.as<Permute>().order[axis]];
    if ((node.kind == Kind::broadcast && from[axis] > 1) ||
        (node.kind == Kind::slice && node.as<Slice>().steps[axis] > 0))
      box[axis] = operand[axis];
    if (node.kind == Kind::map && node.as<Op>() == Op::bit_and)
      box[axis] = bounds_.least(operand[axis], true_within_[node.inputs[1]][axis]);
  }
  return clipped(box, node.shape);
}

// One beyond the last input of so many outputs, of which the first reads up to `span`.
int Demand::reach(int outputs, int64_t stride, int64_t span) {
  return bounds_.plus(bounds_.times(outputs, stride), span - stride);
}

Demand::Box Demand::through_view(const Node& view, Box box) {
  const Shape& shape = graph_[view.inputs[0]].shape;
  if (view.kind == Kind::reshape) return reshaped(box, view.shape, shape);
  Box result = whole(shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (view.kind == Kind::permute) {
      result[view.as<Permute>().order[axis]] = box[axis];
    } else if (view.kind == Kind::slice) {
      const int64_t step = view.shape[axis] == 1 ? 1 : view.as<Slice>().steps[axis];
      if (step > 0) result[axis] = reach(box[axis], step, view.as<Slice>().starts[axis] + 1);
    } else if (view.kind == Kind::window) {
      const auto& [taps, strides, dilations] = view.as<Window>();
      const auto spatial = axis - (std::ssize(shape) - std::ssize(taps));
      result[axis] = spatial < 0
                         ? box[axis]
                         : reach(box[axis], strides[spatial], (taps[spatial] - 1) * dilations[spatial] + 1);
    } else if (shape[axis] > 1) {
      result[axis] = box[axis];
    }
  }
  return result;
}

Demand::Box Demand::through_anchor(const Node& anchor, size_t operand, const Box& box) {
  Box result = whole(graph_[anchor.inputs[operand]].shape);
  if (operand > 0 && std::holds_alternative<PackedWeights>(anchor.attributes)) return result;
  if (anchor.kind == Kind::conv) {
    if (operand == 1) return result;
    const auto& conv = anchor.as<Conv>();
    result[0] = box[0];
    for (size_t axis = 0; axis < conv.strides.size(); ++axis) {
      const int64_t span = (graph_[anchor.inputs[1]].shape[axis + 2] - 1) * conv.dilations[axis] + 1;
      result[axis + 2] = reach(box[axis + 2], conv.strides[axis], span - conv.pads_before[axis]);
    }
    return result;
  }
  const size_t row = box.size() - 2, column = row + 1;
  std::copy_n(box.begin(), row, result.begin());
  if (anchor.kind == Kind::matmul) {
    result[operand == 0 ? row : column] = box[operand == 0 ? row : column];
    return result;
  }
  const bool is_key_or_value = operand == 1 || operand == 2;
  if (!is_key_or_value) result[row] = box[row];
  const std::optional<int> keys =
      anchor.as<Attention>().has_length ? size_in(anchor.inputs.back()) : std::nullopt;
  if (keys && operand > 0) result[is_key_or_value ? row : column] = *keys;
  return result;
}

// The elements of an operand from which a box of the node's are computed.
Demand::Box Demand::read_by(const Node& node, size_t operand, const Box& box) {
  const Shape& shape = graph_[node.inputs[operand]].shape;
  if (element_count(shape) == 1) return whole(shape);
  Box result = box;
  const auto mix = [&](int axis) { result[axis] = bounds_.constant(shape[axis]); };
  switch (node.kind) {
    case Kind::map: return box;
    case Kind::scan: break;
    case Kind::fourier:
      result = whole(shape);
      if (operand == 0) result[0] = box[0];
      break;
    case Kind::recurrence: {
      // No step is taken beyond the live length, which padded sequences replace by zero.
      NodeId lengths = node.inputs[4];
      if (const Node& mask = graph_[lengths];
          mask.kind == Kind::map && mask.as<Op>() == Op::select && is_zero(graph_, mask.inputs[2]))
        lengths = mask.inputs[1];
      if (graph_[lengths].kind == Kind::broadcast) lengths = graph_[lengths].inputs[0];
      result = whole(shape);
      if (operand == 0) result[0] = size_in(lengths).value_or(result[0]);
      break;
    }
    case Kind::reduce: std::ranges::for_each(node.as<Reduce>().axes, mix); break;
    case Kind::norm: std::ranges::for_each(node.as<Norm>().axes, mix); break;
    case Kind::softmax: mix(node.as<Softmax>().axis); break;
    case Kind::sort: mix(node.rank() - 1); break;
    case Kind::gather:
      if (operand > 0) return box;
      result = whole(shape);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (const int source = node.as<Gather>().sources[axis]; source != Gather::kIndexed)
          result[axis] = box[source];
      }
      break;
    case Kind::pad:
      for (size_t axis = 0; axis < shape.size(); ++axis)
        result[axis] = bounds_.plus(box[axis], -node.as<Pad>().before[axis]);
      break;
    case Kind::concat: {
      const int axis = node.as<Concat>().axis;
      int64_t start = 0;
      for (size_t part = 0; part < operand; ++part) start += graph_[node.inputs[part]].shape[axis];
      result[axis] = bounds_.plus(box[axis], -start);
      break;
    }
    case Kind::append:
      if (const std::optional<int> start = size_in(node.inputs[2])) {
        int& bound = result[node.as<Append>().axis];
        bound = operand == 0 ? bounds_.least(bound, *start) : bounds_.sum(bound, bounds_.times(*start, -1));
      }
      break;
    case Kind::reshape:
    case Kind::permute:
    case Kind::broadcast:
    case Kind::slice:
    case Kind::window: result = through_view(node, box); break;
    case Kind::conv:
    case Kind::matmul:
    case Kind::attention: result = through_anchor(node, operand, box); break;
    default: return whole(shape);
  }
  return clipped(result, shape);
}

}  // namespace outpace
