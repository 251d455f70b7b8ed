#include "plan/plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "plan/accesses.h"
#include "plan/decomposition.h"
#include "plan/demand.h"
#include "plan/norm_folding.h"
#include "plan/pooling.h"
#include "plan/prologues.h"
#include "plan/step_writer.h"

namespace outpace {
namespace {

Step routine_step(const Node& node, const Layout& layout, NodeId id) {
  Step step{.kind = node.kind == Kind::fourier ? StepKind::fourier : StepKind::suppress,
            .operands = layout.operands[id],
            .origins = node.origins,
            .results = layout.results[id]};
  const auto adopt = [&]<typename T>(StepKind kind, const T* attributes) {
    if (attributes == nullptr) return;
    step.kind = kind;
    step.attributes = *attributes;
  };
  adopt(StepKind::scan, std::get_if<Scan>(&node.attributes));
  adopt(StepKind::sort, std::get_if<Sort>(&node.attributes));
  adopt(StepKind::scatter, std::get_if<Scatter>(&node.attributes));
  adopt(StepKind::recurrence, std::get_if<Recurrence>(&node.attributes));
  if (step.kind == StepKind::recurrence)
    step.flops = 2 * element_count(step.operands[0].shape) * node.shape[3];
  adopt(StepKind::custom, std::get_if<Custom>(&node.attributes));
  record_accesses(layout.buffers, step);
  return step;
}

std::vector<TensorInfo> describe(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<TensorInfo> infos;
  infos.reserve(ports.size());
  for (const Port& port : ports) infos.push_back({port.name, graph[port.node].dtype, graph[port.node].shape});
  return infos;
}

void require_countable(const Plan& plan) {
  int64_t stored = 0, moved = 0, flops = 0;
  for (const Buffer& buffer : plan.buffers) add_to_total(stored, buffer.byte_size(), "bytes");
  for (const Step& step : plan.steps) {
    add_to_total(moved, step.bytes, "bytes");
    add_to_total(flops, step.flops, "arithmetic operations");
  }
}

void alternate_directions(std::vector<Step>& steps, int64_t cache_bytes) {
  bool backwards = false;
  for (Step& step : steps) {
    if (!step.is_routine() && step.bytes > cache_bytes) step.backwards = std::exchange(backwards, !backwards);
  }
}

Plan plan_graph(const Graph& graph, const PlanOptions& options, ConstantCache* constants) {
  const Fusion fusion =
      fuse(graph, {options.fuse_epilogues, options.write_in_place, options.fuse_short_reductions,
                   options.fuse_transposes, options.pairs_columns});
  Layout layout = lay_out(graph, fusion, options, constants);
  std::vector<std::vector<NodeId>> groups(graph.size());
  for (const NodeId id : fusion.order)
    groups[fusion.head[id] == Fusion::kNone ? id : fusion.head[id]].push_back(id);
  const auto is_written = [&](NodeId id) {
    const auto& placements = layout.placements[id];
    return !layout.appendages[id].empty() || std::ranges::any_of(placements, &Placement::written);
  };
  Plan plan{options.precision, describe(graph, graph.inputs), describe(graph, graph.outputs), {}, {},
            graph.origins};
  plan.grown_outputs = layout.grown_outputs;
  std::optional<Demand> demand;
  if (options.skips_padding && options.live_sizes.port >= 0)
    demand.emplace(graph, fusion, options.live_sizes, plan.bounds);
  for (const NodeId id : fusion.order) {
    if (!layout.results[id].empty()) plan.steps.push_back(routine_step(graph[id], layout, id));
    if (std::none_of(groups[id].begin(), groups[id].end(), is_written)) continue;
    Step step = write_step(graph, fusion, layout, groups[id],
                           demand ? demand->limits_of_step(id) : std::vector<Limit>());
    if (demand && step.kind == StepKind::conv)
      step.input_limits = demand->limits_of_tensor(graph[id].inputs[0]);
    record_accesses(layout.buffers, step);
    if (!step.writes.empty()) plan.steps.push_back(std::move(step));
  }
  plan.buffers = std::move(layout.buffers);
  if (options.most_flops_with_folded_norm > 0)
    fold_norms(plan, options.most_flops_with_folded_norm, constants);
  if (options.pools_in_convolutions) merge_poolings(plan);
  alternate_directions(plan.steps, options.cache_bytes);
  if (options.most_flops_with_prologue > 0) fuse_prologues(plan, options);
  require_countable(plan);
  return plan;
}

std::string to_text(const Plan& plan, BufferId id) {
  constexpr std::string_view kSpaces[] = {"input", "output", "constant", "arena", "faults"};
  const Buffer& buffer = plan.buffers[id];
  return fmt::format("b{} ({}, {} x {})", id, kSpaces[static_cast<int>(buffer.space)], buffer.elements,
                     name_of(buffer.dtype));
}

}  // namespace

std::string_view name_of(Precision precision) {
  constexpr std::string_view kNames[] = {"fp32", "tf32", "fp16", "bf16"};
  return kNames[static_cast<int>(precision)];
}

std::string_view name_of(StepKind kind) {
  constexpr std::string_view kNames[] = {"copy",    "map",      "reduce",   "scan",       "sort",
                                         "scatter", "suppress", "fourier",  "recurrence", "custom",
                                         "conv",    "matmul",   "attention"};
  return kNames[static_cast<int>(kind)];
}

Index View::offset_at(const std::vector<Index>& coordinates) const {
  Shape steps = strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) steps[axis] = 0;
  }
  return dot(coordinates, steps) + offset;
}

Plan make_plan(const Graph& graph, const PlanOptions& options, ConstantCache* constants) {
  const std::optional<Graph> decomposed = with_composites_decomposed(graph, options, constants);
  return plan_graph(decomposed ? *decomposed : graph, options, constants);
}

Tensor constant_elements(const Plan& plan, const View& view) {
  const Tensor& data = plan.buffers[view.buffer].data;
  if (element_count(view.shape) == data.size() && view.strides == row_major_strides(view.shape))
    return data.reshaped(view.shape);
  return data.gathered(view.shape, view.strides, view.offset);
}

std::string to_text(const Plan& plan) {
  std::string text;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    text += fmt::format("step {}: {}{}\n", i, name_of(step.kind), step.keeps_float32 ? " in float32" : "");
    for (const BufferId id : step.reads) text += fmt::format("  reads {}\n", to_text(plan, id));
    for (const BufferId id : step.writes) text += fmt::format("  writes {}\n", to_text(plan, id));
    for (const View& operand : step.operands) {
      text += fmt::format("  operand {} at b{}[{}]\n", to_string(operand.shape), operand.buffer,
                          to_string(operand.offset_at(loop_variables(operand.shape))));
    }
    if (step.has_prologue()) text += "  prologue " + to_text(step.prologue);
    if (step.has_row_prologue()) text += "  row prologue " + to_text(step.row_prologue);
    if (!step.is_routine()) text += "  " + to_text(step.region);
    if (step.has_pooling()) text += "  pooling " + to_text(step.pooling);
  }
  return text;
}

}  // namespace outpace
