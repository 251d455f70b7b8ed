#include "cuda/lower/tactic.h"

#include <map>

#include "base/error.h"
#include "cuda/lower/families.h"
#include "cuda/lower/region_kernels.h"
#include "cuda/lower/routines.h"
#include "plan/epilogue.h"
#include "plan/strides.h"

namespace outpace::cuda {
namespace {

// Beyond these, a thread has too few registers or a block too little shared memory.
constexpr int64_t kWidestAttention = 128, kWidestAttentionOfWarpgroups = 256;
// What one step can count on finding in L2 of what the last one touched.
constexpr int64_t kWarmCacheBytes = 16 << 20;
// Below this, a library cannot make up for starting only after the previous kernel has ended.
constexpr int64_t kLeastFlopsForLibraries = 4'000'000'000;
// Above this, a plain reduction cannot compete with tensor cores.
constexpr int64_t kMostFlopsForDirect = 16'000'000;
constexpr int64_t kMostRowsForDirect = 4, kMostRowsForUnpacking = 8, kRowsOfATile = 64;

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

std::vector<Candidate> propose_regions(const Plan& plan, const Step& step, const DeviceSpec& device,
                                       bool dynamic) {
  const auto region_for = [&step](TacticWriter& tactic) {
    return step.is_anchor() ? direct_region(tactic, step) : step.region;
  };
  const auto make = [&plan, &step, device, region_for, dynamic](std::optional<Schedule> schedule) {
    TacticWriter tactic(plan, step, dynamic);
    const Region region = region_for(tactic);
    add_region(tactic, region, schedule ? *schedule : schedules_for(region, device, dynamic).front(), device);
    return tactic.finish();
  };
  // An anchor's Region takes long to write, so one that is unlikely to be used waits until it is.
  const bool too_slow = step.is_anchor() && step.flops > kMostFlopsForDirect && !step.has_packed_weights();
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

}  // namespace

std::string DeviceSpec::architecture() const {
  const int real = real_capability != 0 ? real_capability : capability;
  return fmt::format("sm_{}{}", real, real == 90 ? "a" : "");
}

PlanOptions plan_options_for(const DeviceSpec& device, Precision precision) {
  if (device.capability < 80 && (precision == Precision::tf32 || precision == Precision::bf16)) {
    fail(ErrorKind::bad_input,
         "{} needs an Ampere GPU or later, which {} is not; use --precision fp16 or fp32", name_of(precision),
         device.name);
  }
  const bool flash = device.capability >= 80 && precision != Precision::fp32;
  return {.precision = precision,
          .alignment = 16,
          .cache_bytes = kWarmCacheBytes,
          .fewest_long_rows = int64_t{4} * device.multiprocessors,
          .widest_attention =
              !flash ? 0
                     : (device.capability == 90 && precision != Precision::tf32 ? kWidestAttentionOfWarpgroups
                                                                                : kWidestAttention),
          .recurrences = device.capability >= 90 ? kRecurrencesInClusters : RecurrenceLimits(),
          .most_flops_with_prologue = kMostFlopsForDirect,
          .most_rows_with_packed_weights = kMostRowsForUnpacking,
          .byte_products = device.capability == 90 ? ByteProducts::of_any_kind : ByteProducts::none,
          .pairs_columns = true,
          .surveys_masks = true};
}

std::vector<Candidate> propose(const Plan& plan, const Step& step, const DeviceSpec& device,
                               const Switches& switches, bool dynamic) {
  if (step.is_routine()) return {propose_routine(plan, step, device)};
  if (step.kind == StepKind::attention) return propose_attention(plan, step, device, switches, dynamic);
  if (!step.is_anchor() || step.has_prologue() || step.has_packed_weights())
    return propose_regions(plan, step, device, dynamic);
  std::vector<Candidate> candidates;
  if (switches.depthwise) candidates = propose_depthwise(plan, step, device, dynamic);
  const bool depthwise = !candidates.empty();
  if (!depthwise && switches.wgmma) candidates = propose_implicit_gemm(plan, step, device, switches, dynamic);
  if (!depthwise && switches.libraries && (candidates.empty() || step.flops >= kLeastFlopsForLibraries)) {
    append(candidates, step.kind == StepKind::conv ? propose_cudnn(plan, step, device, dynamic)
                                                   : propose_cublas(plan, step, device, dynamic));
  }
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
