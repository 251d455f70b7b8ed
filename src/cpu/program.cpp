#include "cpu/program.h"

#include <algorithm>

#include "base/mappings.h"
#include "base/memory.h"
#include "cpu/anchors.h"
#include "cpu/routines.h"
#include "plan/arena.h"
#include "plan/epilogue.h"

namespace outpace::cpu {
namespace {

// Constant filters are stored with the output channel innermost, the loop that tiles run along.
void lower_as_region(Lowering& lowering, Step step) {
  View& filters = step.operands[1];
  if (step.kind == StepKind::conv && lowering.is_constant(filters)) {
    Axes order = row_major_order(filters.shape.size());
    std::rotate(order.begin(), order.begin() + 1, order.end());
    const DType type = lowering.dtype_of(filters);
    filters = lowering.copied(filters, computed_as(type), order, 0);
  }
  lowering.add_region(as_region(step));
}

void lower_step(Lowering& lowering, const Step& step, const Switches& switches) {
  if (step.is_routine()) return lower_routine(lowering, step);
  if (!step.is_anchor()) return lowering.add_region(step.region);
  if (step.kind == StepKind::attention) return lower_attention(lowering, step);
  const DType type = lowering.dtype_of(step.operands[0]);
  if (step.input_bytes || step.has_packed_weights()) {
    if (lower_with_constant_weights(lowering, step, /*may_use_winograd=*/false)) return;
  } else if (is_float(type) && type != DType::f64) {
    if (switches.own_products && lower_with_constant_weights(lowering, step, switches.winograd)) {
      return;
    }
    if (step.kind == StepKind::conv && lower_conv(lowering, step)) return;
    if (step.kind == StepKind::matmul &&
        (lower_matmul_as_conv(lowering, step) || lower_matmul(lowering, step)))
      return;
  }
  lower_as_region(lowering, step);
}

std::string tactic_of(const std::vector<Kernel>& kernels) {
  std::string tactic;
  for (const Kernel& kernel : kernels) tactic += (tactic.empty() ? "" : " + ") + kernel.name;
  return tactic;
}

// Kernels keep tables that grow with their tensors, so this is checked before they are made. And a run
// reserves all its memory before it touches any, which hides the sum from the check of each allocation.
void require_room_to_run(const Plan& plan, int64_t arena_bytes) {
  int64_t outputs = 0;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.space == Space::output) outputs += buffer.byte_size();
    if (buffer.space == Space::arena) arena_bytes = std::max(arena_bytes, buffer.byte_size());
  }
  if (outputs + arena_bytes > host_memory_capacity())
    fail_for_host_memory(outputs + arena_bytes, "running this model");
}

}  // namespace

CpuProgram::CpuProgram(Plan plan, int threads, WeightStore<Tensor>& weights, const BuildOptions& options)
    : plan_(std::move(plan)), threads_(threads) {
  const auto steps = static_cast<int>(plan_.steps.size());
  require_room_to_run(plan_, 0);
  Lowering lowering(plan_, threads, weights, /*keeps_claims=*/options.shares_weights);
  for (Step& step : plan_.steps) {
    lowering.begin_step(step);
    lower_step(lowering, step, options.switches);
    kernels_.push_back(lowering.end_step());
    summary_.tactics.push_back(tactic_of(kernels_.back()));
    if (options.progress) options.progress("preparing", static_cast<int>(kernels_.size()), steps);
  }
  for (size_t id = 0; id < plan_.buffers.size(); ++id) {
    Buffer& buffer = plan_.buffers[id];
    if (buffer.space != Space::constant) continue;
    buffer.data =
        lowering.is_read(static_cast<BufferId>(id)) ? lowering.kept(static_cast<BufferId>(id)) : Tensor();
    summary_.weight_bytes += buffer.data.byte_size();
  }
  summary_.weight_bytes_prepared = lowering.prepared_bytes();
  if (summary_.weight_bytes_prepared > 0) release_all_pages();
  if (options.shares_weights) claims_ = lowering.take_claims();
  const ArenaSize arena = assign_arena(plan_, /*overlap=*/false);
  require_room_to_run(plan_, arena.bytes);
  summary_.launches = steps;
  summary_.arena_bytes = arena.bytes;
  summary_.peak_live_bytes = arena.peak_live_bytes;
}

}  // namespace outpace::cpu
