#include "cuda/lower/tactic.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/lower/families.h"
#include "cuda/lower/gemm_prologue.h"
#include "cuda/lower/pooled_sums.h"
#include "cuda/lower/recurrence.h"
#include "cuda/lower/region_kernels.h"
#include "cuda/lower/routines.h"
#include "plan/epilogue.h"
#include "plan/strides.h"
#include "region/loops.h"
#include "region/writer.h"

namespace outpace::cuda {
namespace {

// Beyond these, a thread has too few registers or a block too little shared memory.
constexpr int64_t kWidestAttention = 128, kWidestAttentionOfWarpgroups = 256;
// What one step can count on finding in L2 of what the last one touched.
constexpr int64_t kWarmCacheBytes = 16 << 20;
// Below this, a library that is better at products cannot make up for starting only after the previous kernel
// has ended.
constexpr int64_t kLeastFlopsForLibraries = 4'000'000'000;
// Above this, a plain reduction cannot compete with tensor cores.
constexpr int64_t kMostFlopsForDirect = 16'000'000;
constexpr int64_t kMostRowsForDirect = 4, kMostRowsForUnpacking = 8, kRowsOfATile = 64;
// Each tile of columns repeats a prologue.
constexpr int64_t kMostColumnsWithPrologue = 384;

int64_t row_count(const Step& step) {
  const Shape& extents = step.region.extents;
  return element_count(extents) / (step.kind == StepKind::conv ? extents[1] : extents.back());
}

// The step as a plain reduction, with constant weights packed so that their reduced axis is innermost.
Region direct_region(TacticWriter& tactic, Step step) {
  View& weights = step.operands[1];
  const int rank = step.region.rank();
  if (is_constant(tactic.plan(), weights) && !step.has_packed_weights()) {
    Axes order = order_for(step.kind == StepKind::conv ? Need::channels_last : Need::nothing, rank);
    if (step.kind == StepKind::matmul) std::swap(order[rank - 2], order[rank - 1]);
    weights = tactic.packed_in_order(weights, order, dtype_of(tactic.plan(), weights));
  }
  return with_simplified_loops(as_region(step));
}

// One Region cannot hold a product's reduction and another.
Tactic direct_with_epilogue_apart(const Plan& plan, const Step& step, const DeviceSpec& device,
                                  bool dynamic) {
  TacticWriter tactic(plan, step, dynamic);
  const Shape& shape = step.region.extents;
  const View result{tactic.scratch(DType::f32, element_count(shape)), 0, shape, row_major_strides(shape)};
  RegionWriter writer(shape);
  writer.store(writer.result(DType::f32), result.buffer, result.offset_at(loop_variables(shape)), {});
  add_region(tactic,
             direct_region(tactic, {.kind = step.kind, .operands = step.operands, .region = writer.finish()}),
             device);
  add_epilogue_apart(tactic, result, device);
  return tactic.finish();
}

std::vector<Candidate> propose_regions(const Plan& plan, const Step& step, const DeviceSpec& device,
                                       bool dynamic) {
  const auto region_for = [&step](TacticWriter& tactic) {
    return step.is_anchor() ? direct_region(tactic, step) : step.region;
  };
  const auto make = [&plan, &step, device, region_for, dynamic](std::optional<Schedule> schedule) {
    TacticWriter tactic(plan, step, dynamic);
    const Region region = region_for(tactic);
    add_region(tactic, region, schedule ? *schedule : schedules_for(region, device, dynamic).front(), device);
    add_pooling(tactic, device);
    return tactic.finish();
  };
  // An anchor's Region takes long to write, so one that is unlikely to be used waits until it is.
  const bool too_slow = step.is_anchor() && step.flops > kMostFlopsForDirect && !step.has_packed_weights();
  if (step.has_row_prologue() || std::ranges::any_of(step.region.code, sums_runs)) {
    return {
        {"direct, epilogue apart",
         [&plan, &step, device, dynamic] { return direct_with_epilogue_apart(plan, step, device, dynamic); },
         too_slow}};
  }
  if (too_slow || (dynamic && step.is_anchor() && row_count(step) > kMostRowsForDirect))
    return {{"direct first guess", std::bind_front(make, std::nullopt), too_slow}};
  TacticWriter unused(plan, step);
  std::vector<Candidate> candidates;
  for (const Schedule& schedule : schedules_for(region_for(unused), device, dynamic)) {
    candidates.push_back(
        {(step.is_anchor() ? "direct " : "region ") + schedule.name(), std::bind_front(make, schedule)});
    if (step.is_anchor() && row_count(step) > kRowsOfATile) break;
  }
  return candidates;
}

void append(std::vector<Candidate>& candidates, const std::vector<Candidate>& more) {
  candidates.insert(candidates.end(), more.begin(), more.end());
}

// Beside wgmma the libraries compete only for large steps. Beside mma.sync they always do, since the best
// choice depends on the card. Where they have faster instructions, they are the first guess for a large step.
std::vector<Candidate> propose_products(const Plan& plan, const Step& step, const DeviceSpec& device,
                                        const Switches& switches, bool dynamic) {
  const bool is_large = step.flops >= kLeastFlopsForLibraries;
  std::vector<Candidate> own, libraries;
  if (switches.wgmma) own = propose_warpgroup_gemm(plan, step, device, switches, dynamic);
  const bool has_wgmma = !own.empty();
  if (!has_wgmma && switches.mma) own = propose_warp_gemm(plan, step, device, switches, dynamic);
  if (switches.libraries && (!has_wgmma || is_large)) {
    libraries = step.kind == StepKind::conv ? propose_cudnn(plan, step, device, dynamic)
                                            : propose_cublas(plan, step, device, dynamic);
  }
  const bool libraries_lead = is_large && !has_wgmma && device.capability >= 90 && device.capability < 120;
  own.insert(libraries_lead ? own.begin() : own.end(), libraries.begin(), libraries.end());
  return own;
}

// Applying a prologue costs the main loop its long ring, so a launch of its own competes.
std::vector<Candidate> propose_with_prologue(const Plan& plan, const Step& step, const DeviceSpec& device,
                                             const Switches& switches, bool dynamic) {
  std::vector<Candidate> candidates;
  if (switches.mma) candidates = propose_warp_gemm(plan, step, device, switches, dynamic);
  const auto plain = std::make_shared<Step>(step);
  plain->prologue = {};
  for (Candidate& candidate : propose(plan, *plain, device, switches, dynamic))
    candidates.push_back(with_prologue_apart(plan, step, device, dynamic, plain, std::move(candidate)));
  return candidates;
}

// A folded norm costs a library more launches. Beside mma.sync, which a library may beat, only products that
// take about as long as a launch give that chance up.
int64_t most_flops_with_folded_norm(const DeviceSpec& device) {
  constexpr int64_t kMostFlopsBesideMma = 1'000'000'000;
  if (!device.has_tensor_cores()) return 0;
  return device.capability == 90 ? INT64_MAX : kMostFlopsBesideMma;
}

ByteProducts byte_products_of(const DeviceSpec& device) {
  if (!device.has_tensor_cores()) return ByteProducts::none;
  return device.capability >= 89 ? ByteProducts::of_any_kind : ByteProducts::of_integers;
}

}  // namespace

std::string DeviceSpec::architecture() const {
  return fmt::format("sm_{}{}", machine_capability(), machine_capability() == 90 ? "a" : "");
}

PlanOptions plan_options_for(const DeviceSpec& device, Precision precision) {
  if (device.capability < 80 && (precision == Precision::tf32 || precision == Precision::bf16)) {
    fail(ErrorKind::bad_input,
         "{} needs an Ampere GPU or later, which {} is not; use --precision fp16 or fp32", name_of(precision),
         device.name);
  }
  const bool on_tensor_cores = device.has_tensor_cores() && precision != Precision::fp32;
  return {
      .precision = precision,
      .alignment = 16,
      .cache_bytes = kWarmCacheBytes,
      .fewest_long_rows = int64_t{4} * device.multiprocessors,
      .widest_attention = !on_tensor_cores ? 0
                                           : (device.capability == 90 && precision != Precision::tf32
                                                  ? kWidestAttentionOfWarpgroups
                                                  : kWidestAttention),
      .attends_in_bfloat16 = device.capability >= 80,
      .recurrences = recurrence_limits_of(device, precision),
      .most_flops_with_prologue = kMostFlopsForDirect,
      .most_columns_with_prologue = on_tensor_cores && device.capability != 90 ? kMostColumnsWithPrologue : 0,
      .most_flops_with_folded_norm = most_flops_with_folded_norm(device),
      .most_rows_with_packed_weights = kMostRowsForUnpacking,
      .byte_products = byte_products_of(device),
      .pairs_columns = true,
      .pools_in_convolutions = on_tensor_cores,
      .surveys_masks = true};
}

std::vector<Candidate> propose(const Plan& plan, const Step& step, const DeviceSpec& device,
                               const Switches& switches, bool dynamic) {
  if (step.is_routine()) return {propose_routine(plan, step, device)};
  if (step.kind == StepKind::attention) return propose_attention(plan, step, device, switches, dynamic);
  if (step.has_prologue() && row_count(step) > kMostRowsForDirect)
    return propose_with_prologue(plan, step, device, switches, dynamic);
  if (!step.is_anchor() || step.has_prologue() || step.has_packed_weights())
    return propose_regions(plan, step, device, dynamic);
  std::vector<Candidate> candidates;
  if (switches.depthwise) candidates = propose_depthwise(plan, step, device, dynamic);
  if (candidates.empty()) candidates = propose_products(plan, step, device, switches, dynamic);
  // A few rows leave tensor cores idle, and spread better over the GPU as a plain reduction.
  const std::vector<Candidate> direct = propose_regions(plan, step, device, dynamic);
  if (!direct.front().last_resort && row_count(step) <= kMostRowsForDirect) {
    candidates.resize(std::min<size_t>(candidates.size(), 1));
    candidates.insert(candidates.begin(), direct.begin(), direct.end());
  } else {
    append(candidates, direct);
  }
  return candidates;
}

}  // namespace outpace::cuda
