#include "plan/prologues.h"

#include <algorithm>

#include "base/ranges.h"
#include "plan/accesses.h"
#include "plan/strides.h"

namespace outpace {
namespace {

// Each column of the product repeats the prologue, so that must be little work for each element.
constexpr int kMostLoads = 3, kMostOperations = 10;
constexpr int64_t kMostDepth = 8192;

bool is_simple(const Step& step) {
  if ((step.kind != StepKind::map && step.kind != StepKind::reduce) || step.writes.size() != 1) return false;
  const Region& region = step.region;
  const std::vector<bool> varies =
      varies_along(region, region.reduced > 0 ? region.parallel_rank() : 0, region.rank());
  int loads = 0, operations = 0;
  for (size_t index = 0; index + 1 < region.code.size(); ++index) {
    const Instruction& each = region.code[index];
    if (each.code == Code::store) return false;
    if (!varies[index]) continue;
    const bool is_slow =
        (each.op >= Op::sqrt && each.op <= Op::gelu_tanh) || each.op == Op::pow || each.op == Op::div;
    if (each.code == Code::clamp || !each.guard.empty() || (each.code == Code::apply && is_slow))
      return false;
    ++(each.code == Code::load ? loads : operations);
  }
  return loads <= kMostLoads && operations <= kMostOperations && region.code.back().guard.empty();
}

// Reading a bias would move more than its terms are, as with relative positions along two axes.
bool takes_bias(const Step& attention, const Step& maker, int64_t made_bytes) {
  constexpr int64_t kLeastSaving = 4;
  const BufferId made = maker.writes[0];
  const auto& operands = attention.operands;
  const std::optional<View> bias = std::get<Attention>(attention.attributes).extras_among(operands).bias;
  return bias && bias->buffer == made && bias->shape[2] > 1 && maker.kind == StepKind::map &&
         (maker.bytes - made_bytes) * kLeastSaving <= made_bytes &&
         std::ranges::count(operands, made, &View::buffer) == 1 &&
         std::ranges::count(attention.region.code, made, &Instruction::buffer) == 0;
}

bool takes_prologue(const Step& step, BufferId made, int64_t most_flops) {
  if (step.kind != StepKind::matmul || step.input_bytes || step.multiplies_float8 || step.flops > most_flops)
    return false;
  const View& left = step.operands[0];
  const int64_t depth = left.shape.back();
  return left.buffer == made && step.operands[1].buffer != made && depth > 1 && depth <= kMostDepth &&
         element_count(left.shape) <= kMostRowsWithPrologue * depth &&
         std::ranges::count(step.region.code, made, &Instruction::buffer) == 0;
}

// Tensor cores take a map in if they read each element only a few times.
bool takes_map(const Plan& plan, const Step& step, const Step& maker, int64_t most_columns) {
  constexpr int64_t kFewestRows = 32;
  const auto* conv = std::get_if<Conv>(&step.attributes);
  const bool is_layer =
      conv != nullptr ? conv->groups == 1 : step.kind == StepKind::matmul && step.region.rank() == 2;
  if (!is_layer || maker.kind != StepKind::map || step.keeps_float32 || step.has_packed_weights())
    return false;
  const View &input = step.operands[0], &weights = step.operands[1];
  const int64_t columns = step.region.extents[1], channels = input.shape[1];
  const DType dtype = plan.buffers[input.buffer].dtype;
  return input.buffer == maker.writes[0] && (is_half(dtype) || dtype == DType::f32) &&
         plan.buffers[weights.buffer].space == Space::constant && columns <= most_columns &&
         element_count(weights.shape) == columns * channels &&
         element_count(input.shape) >= kFewestRows * channels &&
         std::ranges::count(step.region.code, input.buffer, &Instruction::buffer) == 0;
}

// The region over the axes of `operand`, if it writes just that, and any reduction runs along a row. Its
// loops may follow the axes, or their order in a channels-last tensor.
std::optional<Region> over_operand(const Region& region, const View& operand) {
  if (element_count(region.extents) != element_count(operand.shape) ||
      (region.reduced > 0 && region.reduced_size() != operand.shape.back()))
    return std::nullopt;
  const std::vector<Index> loops = loop_variables(operand.shape);
  for (const Need need : {Need::nothing, Need::channels_last}) {
    const View dense = layout_in_order(operand.shape, order_for(need, static_cast<int>(loops.size())), 1);
    Region result = reindexed(region, operand.shape, 1, unflatten(dense.offset_at(loops), region.extents));
    if (result.code.back().offset == operand.offset_at(loops)) return result;
    if (region.reduced > 0) break;
  }
  return std::nullopt;
}

}  // namespace

void fuse_prologues(Plan& plan, const PlanOptions& options) {
  const auto [readers, writers] = BufferUses(plan);
  for (Step& step : plan.steps) {
    if (!is_simple(step)) continue;
    const BufferId made = step.writes[0];
    if (plan.buffers[made].space != Space::arena || writers[made].size() != 1) continue;
    std::vector<Region> prologues;
    for (const Step* reader : readers[made]) {
      const bool takes = reader->kind == StepKind::attention
                             ? takes_bias(*reader, step, plan.buffers[made].byte_size())
                             : takes_prologue(*reader, made, options.most_flops_with_prologue) ||
                                   (readers[made].size() == 1 &&
                                    takes_map(plan, *reader, step, options.most_columns_with_prologue));
      if (!takes) break;
      if (std::optional<Region> prologue = over_operand(step.region, reader->operand_of_prologue()))
        prologues.push_back(std::move(*prologue));
    }
    if (prologues.empty() || prologues.size() != readers[made].size()) continue;
    for (size_t index = 0; index < prologues.size(); ++index) {
      Step& anchor = *readers[made][index];
      anchor.prologue = std::move(prologues[index]);
      std::erase(anchor.reads, made);
      anchor.bytes += step.bytes - 2 * plan.buffers[made].byte_size();
      merge_into(anchor.reads, step.reads);
      merge_into(anchor.origins, step.origins);
    }
    step.writes.clear();
  }
  remove_idle_steps(plan);
}

}  // namespace outpace
