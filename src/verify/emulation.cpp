#include "verify/emulation.h"

#include <algorithm>
#include <cmath>

#include "build/built_engine.h"
#include "cpu/backend.h"
#include "region/writer.h"

namespace outpace {
namespace {

// Veltkamp's splitting: with c = x * (2^13 + 1), c - (c - x) is x without the 13 bits that TF32 lacks.
constexpr float kDroppedPart = 1 << 13;

Region copy_in_tf32(BufferId from, BufferId to, int64_t elements) {
  RegionWriter writer({elements});
  const Index at = loop_variables({elements}).front();
  const int x = writer.load(DType::f32, from, at, {});
  const int shifted = writer.apply(Op::mul, x, writer.constant(DType::f32, kDroppedPart));
  const int c = writer.apply(Op::add, shifted, x);
  const int rounded = writer.apply(Op::sub, c, writer.apply(Op::sub, c, x));
  const int overflowed = writer.apply(Op::is_nan, DType::boolean, {rounded});
  writer.store(writer.apply(Op::select, DType::f32, {overflowed, x, rounded}), to, at, {});
  return writer.finish();
}

Tensor constant_in_tf32(const Tensor& constant) {
  const Tensor wide = constant.converted(DType::f32), rounded(DType::f32, constant.shape());
  std::transform(wide.data<float>(), wide.data<float>() + wide.size(), rounded.data<float>(), [](float x) {
    const float c = x * kDroppedPart + x, near = c - (c - x);
    return std::isnan(near) ? x : near;
  });
  return rounded;
}

// Gives the anchor a rounded copy of the operand's buffer, and adds any step that makes it.
void round_operand(Plan& plan, Step& anchor, View& operand, std::vector<Step>& steps) {
  const BufferId from = operand.buffer, to = static_cast<BufferId>(plan.buffers.size());
  const Buffer original = plan.buffers[from];
  if (original.elements == 0) return;
  operand.buffer = to;
  anchor.reads.push_back(to);
  if (original.space == Space::constant) {
    plan.buffers.emplace_back(original).data = constant_in_tf32(original.data);
    return;
  }
  plan.buffers.push_back({Space::arena, DType::f32, original.elements});
  steps.push_back({.kind = StepKind::map,
                   .region = copy_in_tf32(from, to, original.elements),
                   .reads = {from},
                   .writes = {to}});
}

void round_operands_to_tf32(Plan& plan) {
  std::vector<Step> steps;
  for (Step& step : plan.steps) {
    // Attention's bias is added, not multiplied.
    const int factors = !rounds_to_tf32(plan, step) ? 0 : (step.kind == StepKind::attention ? 3 : 2);
    for (int i = 0; i < factors; ++i) round_operand(plan, step, step.operands[i], steps);
    steps.push_back(std::move(step));
  }
  plan.steps = std::move(steps);
}

}  // namespace

EmulatedBackend::EmulatedBackend(std::function<PlanTarget(Precision)> target_at)
    : target_at_(std::move(target_at)), cpu_(cpu::make_backend(0)) {}

PlanOptions EmulatedBackend::plan_options(Precision precision) const {
  PlanOptions options = target_at_(precision).options;
  // The CPU's anchors have none of these.
  options.most_flops_with_prologue = options.most_flops_with_folded_norm = 0;
  options.pairs_columns = options.pools_in_convolutions = options.surveys_masks = false;
  return options;
}

std::unique_ptr<Program> EmulatedBackend::build(Plan plan, const BuildOptions& options) const {
  if (has_tensor_cores() && plan.precision != Precision::fp32) round_operands_to_tf32(plan);
  plan.precision = Precision::fp32;  // the buffers keep their types, and the CPU needs no 16-bit arithmetic
  for (Buffer& buffer : plan.buffers) {
    if (buffer.space == Space::constant) buffer.data = buffer.data.converted(buffer.dtype);
  }
  return cpu_->build(std::move(plan), options);
}

}  // namespace outpace
