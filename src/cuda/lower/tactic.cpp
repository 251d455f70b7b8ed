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

constexpr int64_t kWidestAttention = 128;
// What one step can count on finding in L2 of what the last one touched.
constexpr int64_t kWarmCacheBytes = 16 << 20;
// Below this, a library cannot make up for starting only after the previous kernel has ended.
constexpr int64_t kLeastFlopsForLibraries = 4'000'000'000;
// Above this, a plain reduction cannot compete with tensor cores.
constexpr int64_t kMostFlopsForDirect = 16'000'000;
constexpr int64_t kMostRowsForDirect = 4, kRowsOfATile = 64;

int64_t row_count(const Step& step) {
  const Shape& extents = step.region.extents;
  return element_count(extents) / (step.kind == StepKind::conv ? extents[1] : extents.back());
}

// The step as a plain reduction, with constant weights packed so that their reduced axis is innermost.
Region direct_region(TacticWriter& tactic, Step step) {
  View& weights = step.operands[1];
  const int rank = step.region.rank();
  if (is_constant(tactic.plan(), weights)) {
    Axes order = order_for(step.kind == StepKind::conv ? Need::channels_last : Need::nothing, rank);
    if (step.kind == StepKind::matmul) std::swap(order[rank - 2], order[rank - 1]);
    weights = tactic.packed_in_order(weights, order, dtype_of(tactic.plan(), weights));
  }
  return with_simplified_loops(as_region(step));
}

std::vector<Candidate> propose_regions(const Plan& plan, const Step& step, const DeviceSpec& device,
                                       bool flexible) {
  const auto region_for = [&step](TacticWriter& tactic) {
    return step.is_anchor() ? direct_region(tactic, step) : step.region;
  };
  const auto make = [&plan, &step, device, region_for, flexible](std::optional<Schedule> schedule) {
    TacticWriter tactic(plan, step, flexible);
    const Region region = region_for(tactic);
    add_region(tactic, region, schedule ? *schedule : schedules_for(region, device, flexible).front(),
               device);
    return tactic.finish();
  };
  // An anchor's Region takes long to write, so one that is unlikely to be used waits until it is.
  const bool too_slow = step.is_anchor() && step.flops > kMostFlopsForDirect;
  if (too_slow || (flexible && step.is_anchor() && row_count(step) > kMostRowsForDirect))
    return {{"direct first guess", std::bind_front(make, std::nullopt), too_slow}};
  TacticWriter unused(plan, step);
  std::vector<Candidate> candidates;
  for (const Schedule& schedule : schedules_for(region_for(unused), device, flexible)) {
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
          .widest_attention = flash ? kWidestAttention : 0};
}

std::vector<Candidate> propose(const Plan& plan, const Step& step, const DeviceSpec& device,
                               const std::set<std::string>& disabled, bool flexible) {
  if (step.is_routine()) return {propose_routine(plan, step)};
  if (!step.is_anchor()) return propose_regions(plan, step, device, flexible);
  if (step.kind == StepKind::attention) return propose_attention(plan, step, device, disabled, flexible);
  std::vector<Candidate> candidates;
  if (!disabled.contains("depthwise")) candidates = propose_depthwise(plan, step, device, flexible);
  const bool depthwise = !candidates.empty();
  if (!depthwise && !disabled.contains("wgmma"))
    candidates = propose_implicit_gemm(plan, step, device, disabled, flexible);
  if (!depthwise && !disabled.contains("libraries") &&
      (candidates.empty() || step.flops >= kLeastFlopsForLibraries)) {
    append(candidates, step.kind == StepKind::conv ? propose_cudnn(plan, step, device, flexible)
                                                   : propose_cublas(plan, step, device, flexible));
  }
  // A few rows leave tensor cores idle, and spread better over the GPU as a plain reduction.
  const std::vector<Candidate> direct = propose_regions(plan, step, device, flexible);
  if (!direct.front().last_resort && row_count(step) <= kMostRowsForDirect) {
    candidates.resize(std::min<size_t>(candidates.size(), 1));
    candidates.insert(candidates.begin(), direct.begin(), direct.end());
  } else {
    append(candidates, direct);
  }
  return candidates;
}

std::string tuning_key(const Plan& plan, const Step& step) {
  std::string key = fmt::format("{} {}", name_of(step.kind), name_of(plan.precision));
  if (step.is_routine()) return key;  // it has one candidate, whatever its operands
  if (step.keeps_float32) key += " unrounded";
  std::map<BufferId, BufferId> numbers;
  std::string buffers;
  const auto renumber = [&](BufferId id) {
    const auto [entry, added] = numbers.emplace(id, static_cast<BufferId>(numbers.size()));
    if (added)
      buffers += fmt::format(" {}{}", plan.buffers[id].space == Space::constant ? "constant " : "",
                             name_of(plan.buffers[id].dtype));
    return entry->second;
  };
  for (const View& operand : step.operands) {
    key += fmt::format(" {} (b{} {} by {})", to_string(operand.shape), renumber(operand.buffer),
                       operand.offset, to_string(operand.strides));
  }
  if (const auto* conv = std::get_if<Conv>(&step.attributes)) {
    key += fmt::format(" strides {} dilations {} pads {} {} groups {}", to_string(conv->strides),
                       to_string(conv->dilations), to_string(conv->pads_before), to_string(conv->pads_after),
                       conv->groups);
  }
  if (const auto* attention = std::get_if<Attention>(&step.attributes))
    key += fmt::format(" zeroed {}", static_cast<int>(attention->zeroed));
  Region region = step.region;
  for (Instruction& instruction : region.code) {
    if (instruction.buffer >= 0) instruction.buffer = renumber(instruction.buffer);
  }
  return key + " " + to_text(region) + buffers;
}

}  // namespace outpace::cuda
