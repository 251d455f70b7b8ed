#include "plan/step_writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "base/error.h"
#include "base/model_limits.h"
#include "plan/storage_type.h"
#include "region/loops.h"
#include "region/partners.h"
#include "region/writer.h"

namespace outpace {
namespace {

// Saturates just above the limit, which the plan's total then exceeds.
int64_t operation_count(int64_t left, int64_t right) {
  return right > 0 && left > kMostPlanTotal / right ? kMostPlanTotal + 1 : left * right;
}

// Widening or narrowing a half changes the payload of a NaN. So a bit_cast that follows a load or precedes a
// store becomes part of that access.
void keep_bits_of_halves(Region& region, const std::vector<Buffer>& buffers) {
  const auto casts_bits = [](const Instruction& each) {
    return each.code == Code::apply && each.op == Op::bit_cast;
  };
  const auto accesses_halves = [&](const Instruction& each, Code code) {
    return each.code == code && is_half(each.dtype) && buffers[each.buffer].dtype == each.dtype;
  };
  if (std::ranges::none_of(region.code, casts_bits)) return;
  for (Instruction& instruction : region.code) {
    if (instruction.operands.empty()) continue;
    const Instruction& operand = region.code[instruction.operands[0]];
    if (casts_bits(instruction) && accesses_halves(operand, Code::load)) {
      instruction = operand;
      instruction.dtype = DType::u16;
    } else if (casts_bits(operand) && accesses_halves(instruction, Code::store)) {
      instruction.operands = operand.operands;
      instruction.dtype = DType::u16;
    }
  }
  region = without_dead_code(region);
}

class StepWriter {
 public:
  StepWriter(const Graph& graph, const Fusion& fusion, const Layout& layout, NodeId head)
      : graph_(graph),
        fusion_(fusion),
        layout_(layout),
        head_(head),
        writer_(domain_of(graph, graph[head])) {}

  Step write(const std::vector<NodeId>& members, std::vector<Limit> limits) {
    for (const NodeId id : members) {
      const Point point = id == head_ ? Point{loop_variables(graph_[id].shape), {}} : fusion_.point[id];
      member_guard_ = point.guard;
      const int value = id == head_ || graph_[id].kind == Kind::reduce ? head_value(id, point)
                                                                       : member_value(graph_[id], point);
      members_[id] = value;
      note_origins(graph_[id]);
      for (const Placement& placement : layout_.placements[id]) {
        if (!placement.written) continue;
        writer_.store(members_[id], placement.view.buffer, placement.view.offset_at(point.coordinates),
                      point.guard);
      }
      for (const auto& [view, append] : layout_.appendages[id]) {
        const Index shift = start_of_second(graph_[append]) * view.strides[graph_[append].as<Append>().axis];
        writer_.store(members_[id], view.buffer, view.offset_at(point.coordinates) + shift, point.guard);
      }
    }
    Step step{
        .kind = StepKind::map, .region = writer_.finish(), .origins = {origins_.begin(), origins_.end()}};
    step.region.limits = std::move(limits);
    const Node& head = graph_[head_];
    if (is_anchor(graph_, head)) {
      describe_anchor(head, step);
    } else {
      describe_loops(head, step);
    }
    keep_bits_of_halves(step.region, layout_.buffers);
    return step;
  }

 private:
  // Views of constants, of masks and of single numbers such as a live size are shared all over a model, so
  // their origins say nothing about this step.
  void note_origins(const Node& node) {
    const Node& source = beneath_views(graph_, node);
    const bool is_spread = element_count(source.shape) == 1 && element_count(graph_[head_].shape) > 1;
    if (source.kind != Kind::constant && source.kind != Kind::prefix && !is_spread)
      origins_.insert(node.origins.begin(), node.origins.end());
  }

  void describe_anchor(const Node& head, Step& step) const {
    step.operands = layout_.operands[head_];
    step.keeps_float32 = keeps_float32(graph_.origins, head.origins);
    if (const DType dtype = graph_[head.inputs[0]].dtype; is_byte(dtype)) {
      step.multiplies_float8 = is_float(head.dtype);
      if (!step.multiplies_float8) step.input_bytes = dtype;
    }
    const Shape& first = step.operands[0].shape;
    const Shape& second = step.operands[1].shape;
    const int64_t results = element_count(head.shape);
    if (head.kind == Kind::conv) {
      step.kind = StepKind::conv;
      step.attributes = head.as<Conv>();
      step.flops = operation_count(2 * results, element_count(second) / second[0]);
    } else if (head.kind == Kind::matmul) {
      step.kind = StepKind::matmul;
      if (const auto* packing = std::get_if<PackedWeights>(&head.attributes)) step.attributes = *packing;
      step.flops = operation_count(2 * results, first.back());
    } else {
      step.kind = StepKind::attention;
      step.attributes = head.as<Attention>();
      step.flops = operation_count(2 * (results + element_count(first)), second[2]);
    }
  }

  // Moves the reduced loops last.
  void describe_loops(const Node& head, Step& step) const {
    const Axes reduced = looped_axes(graph_, head);
    const Shape& domain = step.region.extents;
    Shape extents;
    std::vector<Index> coordinates(domain.size());
    for (const bool wanted : {false, true}) {
      for (int axis = 0; axis < std::ssize(domain); ++axis) {
        if ((std::find(reduced.begin(), reduced.end(), axis) != reduced.end()) != wanted) continue;
        coordinates[axis] = Index::variable(static_cast<int>(extents.size()), domain[axis]);
        extents.push_back(domain[axis]);
      }
    }
    step.region =
        with_simplified_loops(reindexed(step.region, extents, static_cast<int>(reduced.size()), coordinates));
    const auto& code = step.region.code;
    const auto operations = std::count_if(code.begin(), code.end(), [](const Instruction& instruction) {
      return instruction.code == Code::reduce ||
             (instruction.code == Code::apply && instruction.op != Op::cast);
    });
    const bool moves = std::none_of(code.begin(), code.end(), [&](const Instruction& instruction) {
      const bool repeats =
          instruction.code == Code::load && reach_of(step.region, instruction) < step.region.parallel_size();
      return repeats || instruction.code == Code::constant || instruction.code == Code::clamp;
    });
    step.flops = operation_count(operations, element_count(step.region.extents));
    step.kind = step.region.reduced > 0 ? StepKind::reduce
                                        : (operations == 0 && moves ? StepKind::copy : StepKind::map);
  }

  int head_value(NodeId id, const Point& point) {
    const Node& node = graph_[id];
    if (is_anchor(graph_, node)) return writer_.result(node.dtype);
    const Axes axes = looped_axes(graph_, node);
    if (axes.empty()) return value_of(id, point);
    const Shape& domain = graph_[node.inputs[0]].shape;
    const int x = value_of(node.inputs[0], {loop_variables(domain), {}});
    int64_t length = 1;
    for (const int axis : axes) length *= domain[axis];
    const auto reduce = [&](Op op, int operand) {
      return length == 1 ? operand : writer_.reduce(op, operand);
    };
    const auto number = [&](double value) { return writer_.constant(node.dtype, Scalar{value}); };
    const auto divide = [&](int value, int by) {
      return writer_.apply(Op::mul, value, writer_.apply(Op::div, number(1), by));
    };
    if (node.kind == Kind::reduce) return reduce(node.as<Reduce>().op, x);
    if (node.kind == Kind::softmax) {
      const int power = writer_.apply(Op::exp, node.dtype, {writer_.apply(Op::sub, x, reduce(Op::max, x))});
      return divide(power, reduce(Op::add, power));
    }
    // With a reciprocal in place of the division, a flat row would not centre to zero.
    const auto mean = [&](int value) {
      return writer_.apply(Op::div, reduce(Op::add, value), number(static_cast<double>(length)));
    };
    const int centered = node.as<Norm>().centered ? writer_.apply(Op::sub, x, mean(x)) : x;
    const int variance = writer_.apply(Op::add, mean(writer_.apply(Op::mul, centered, centered)),
                                       number(node.as<Norm>().epsilon));
    return divide(centered, writer_.apply(Op::sqrt, node.dtype, {variance}));
  }

  int member_value(const Node& node, const Point& point) {
    if (node.kind != Kind::map) return members_.at(node.inputs[0]);
    std::vector<int> operands;
    operands.reserve(node.inputs.size());
    for (const NodeId input : node.inputs) operands.push_back(value_of(input, point));
    // A 16-bit value is rounded only when it is stored, so one side may not have been yet.
    const Op op = node.as<Op>();
    const DType type = graph_[node.inputs[0]].dtype;
    if ((op == Op::equal || op == Op::less || op == Op::less_equal) && is_half(type)) {
      for (int& operand : operands) operand = writer_.apply(Op::cast, type, {operand});
    }
    return writer_.apply(op, node.dtype, operands);
  }

  // A NaN is spelled by its bits, which a Scalar does not keep.
  int constant_of(const Tensor& element) {
    const DType type = element.dtype();
    if (!std::isnan(element.real_at(0))) return writer_.constant(type, element.get(0));
    Scalar bits;
    std::memcpy(&bits.integer, element.bytes(), size_of(type));
    return writer_.apply(Op::bit_cast, type, {writer_.constant(unsigned_like(type), bits)});
  }

  // One element of a node: a member's own, read if it is in memory by now, and otherwise computed.
  int value_of(NodeId id, const Point& point) {
    const Node& node = graph_[id];
    if (members_.contains(id) && is_member_at(fusion_, id, point)) return members_[id];
    if (is_empty(node) || never_holds(point.guard)) return writer_.constant(node.dtype, 0);
    if (node.kind == Kind::constant && element_count(node.shape) == 1) return constant_of(node.as<Tensor>());
    for (const Placement& placement : layout_.placements[id]) {
      if (placement.narrow || placement.ready >= fusion_.position[head_]) continue;
      return load(node.dtype, placement.view, point);
    }
    if (id == head_ && is_anchor(graph_, node)) {
      const Index shift = point.coordinates[kPairedAxis] - fusion_.point[id].coordinates[kPairedAxis];
      return writer_.result(node.dtype, std::abs(shift.constant()));
    }
    const auto known = computed_.find({id, point});
    if (known != computed_.end()) return known->second;
    note_origins(node);
    const int value = compute(node, point);
    computed_.emplace(std::pair(id, point), value);
    return value;
  }

  // The parts of one product, such as its queries and its keys, often read one table. Without the guards that
  // tell them apart, they share that load.
  int load(DType dtype, const View& view, const Point& point) {
    const Index offset = view.offset_at(point.coordinates);
    Guard guard = point.guard;
    if (fusion_.pair_distances.contains(head_) && offset.min() >= 0 &&
        offset.max() < layout_.buffers[view.buffer].elements)
      std::erase_if(guard,
                    [&](const Index& condition) { return std::ranges::count(member_guard_, condition) > 0; });
    return writer_.load(dtype, view.buffer, offset, guard);
  }

  int compute(const Node& node, const Point& point) {
    switch (node.kind) {
      case Kind::map: return member_value(node, point);
      case Kind::reduce: return unrolled_reduction(node, point);
      case Kind::gather: return gathered(node, point);
      case Kind::pad: {
        const int fill = value_of(node.inputs[1], {});
        const Shape& before = node.as<Pad>().before;
        return part_or(node, node.inputs[0], {before.begin(), before.end()}, point, fill);
      }
      case Kind::concat: return concatenated(node, point);
      case Kind::append: return appended(node, point);
      case Kind::prefix: {
        Guard is_below;
        require_non_negative(is_below, writer_.clamp(value_of(node.inputs[0], {}), node.shape[0] + 1) -
                                           point.coordinates[0] - 1);
        return writer_.test(is_below);
      }
      case Kind::conv:
      case Kind::matmul:
      case Kind::attention:
        ensure(!is_anchor(graph_, node), "an anchor is stored before it is read");
        return writer_.constant(node.dtype, 0);
      default:
        return value_of(node.inputs[0], {source_coordinates(graph_, node, point.coordinates), point.guard});
    }
  }

  int unrolled_reduction(const Node& node, const Point& point) {
    const Reduce& reduce = node.as<Reduce>();
    Shape lengths;
    for (const int axis : reduce.axes) lengths.push_back(graph_[node.inputs[0]].shape[axis]);
    if (element_count(lengths) == 0) return writer_.constant(node.dtype, identity_of(reduce.op, node.dtype));
    int total = -1;
    for (int64_t flat = 0; flat < element_count(lengths); ++flat) {
      Point term = point;
      const auto offsets = unflatten(flat, lengths);
      for (size_t i = 0; i < lengths.size(); ++i) term.coordinates[reduce.axes[i]] = offsets[i];
      const int value = value_of(node.inputs[0], term);
      total = flat == 0 ? value : writer_.apply(reduce.op, total, value);
    }
    return total;
  }

  int gathered(const Node& node, const Point& point) {
    const Shape& extents = graph_[node.inputs[0]].shape;
    Point source{{}, point.guard};
    size_t next = 1;
    for (const int axis : node.as<Gather>().sources) {
      const int64_t extent = extents[source.coordinates.size()];
      source.coordinates.push_back(axis == Gather::kIndexed
                                       ? writer_.clamp(value_of(node.inputs[next++], point), extent)
                                       : point.coordinates[axis]);
    }
    const std::vector<View>& image = layout_.operands[&node - graph_.nodes.data()];
    return image.empty() ? value_of(node.inputs[0], source) : load(node.dtype, image[0], source);
  }

  // The element of `part`, which starts at `origin`, where `point` lies within it, and `otherwise` elsewhere.
  int part_or(const Node& whole, NodeId part, const std::vector<Index>& origin, const Point& point,
              int otherwise) {
    if (is_empty(graph_[part])) return otherwise;
    Point inner = point;
    Guard inside;
    for (size_t axis = 0; axis < origin.size(); ++axis) {
      // The point's own guard keeps it within the whole.
      if (origin[axis] == 0 && graph_[part].shape[axis] == whole.shape[axis]) continue;
      inner.coordinates[axis] = point.coordinates[axis] - origin[axis];
      require_within(inside, inner.coordinates[axis], graph_[part].shape[axis]);
    }
    for (const Index& condition : inside) require_non_negative(inner.guard, condition);
    return writer_.choose(inside, value_of(part, inner), otherwise);
  }

  int concatenated(const Node& node, const Point& point) {
    const int axis = node.as<Concat>().axis;
    std::vector<Index> origin(node.rank());
    int value = writer_.constant(node.dtype, 0);
    for (const NodeId part : node.inputs) {
      value = part_or(node, part, origin, point, value);
      origin[axis] = origin[axis] + graph_[part].shape[axis];
    }
    return value;
  }

  Index start_of_second(const Node& append) {
    return writer_.clamp(value_of(append.inputs[2], {}),
                         graph_[append.inputs[0]].shape[append.as<Append>().axis] + 1);
  }

  int appended(const Node& node, const Point& point) {
    std::vector<Index> origin(node.rank());
    const int first = part_or(node, node.inputs[0], origin, point, writer_.constant(node.dtype, 0));
    origin[node.as<Append>().axis] = start_of_second(node);
    return part_or(node, node.inputs[1], origin, point, first);
  }

  const Graph& graph_;
  const Fusion& fusion_;
  const Layout& layout_;
  NodeId head_;
  RegionWriter writer_;
  std::map<NodeId, int> members_;
  Guard member_guard_;  // where the member that is being written exists
  std::map<std::pair<NodeId, Point>, int> computed_;
  std::set<int> origins_;
};

}  // namespace

Step write_step(const Graph& graph, const Fusion& fusion, const Layout& layout,
                const std::vector<NodeId>& members, std::vector<Limit> limits) {
  return StepWriter(graph, fusion, layout, members.front()).write(members, std::move(limits));
}

}  // namespace outpace
