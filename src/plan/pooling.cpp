#include "plan/pooling.h"

#include <algorithm>

#include "base/ranges.h"
#include "plan/accesses.h"
#include "region/writer.h"

namespace outpace {
namespace {

// With fewer, the partial sums would take nearly as much memory as the pixels.
constexpr int64_t kFewestPixels = 128;
// Narrower groups share a tile, or have a kernel of their own.
constexpr int64_t kFewestFiltersOfAGroup = 32;

bool is_computed_as_f32(const Instruction& each) { return computed_as(each.dtype) == DType::f32; }

bool widens(const Instruction& each) { return applies(each, Op::cast) && each.dtype == DType::f32; }

// The load that an instruction is, or only widens.
const Instruction* load_behind(const Region& region, int id) {
  const Instruction& each = region.code[id];
  if (widens(each)) return load_behind(region, each.operands[0]);
  return each.code == Code::load ? &each : nullptr;
}

const Instruction* squared_load(const Region& region, const Instruction& each) {
  const bool is_square = applies(each, Op::mul) && each.operands[0] == each.operands[1];
  return is_square ? load_behind(region, each.operands[0]) : nullptr;
}

// A load's place at the first pixel, from the start of the convolution's result.
Index place_of(const Instruction& load, const Region& sums, const Pooling& pooling) {
  return load.offset - Index::variable(sums.parallel_rank(), pooling.pixels) * pooling.pitch - pooling.first;
}

bool reads_a_channel(const Instruction& load, const Region& sums, const Pooling& pooling) {
  const Index place = place_of(load, sums, pooling);
  const int64_t image_pitch = pooling.pixels * pooling.pitch;
  return load.guard.empty() && dependencies_of(load).empty() && !place.uses_variable(sums.parallel_rank()) &&
         place.min() >= 0 && (place / image_pitch).max() < pooling.images &&
         (place % image_pitch).max() < pooling.channels;
}

// With one moment, if the store writes all of the result channels-last.
std::optional<Pooling> pooling_of_store(const Region& epilogue, int store) {
  const Instruction& each = epilogue.code[store];
  Shape spatial(epilogue.extents.begin() + 2, epilogue.extents.end());
  const int64_t pixels = element_count(spatial);
  Shape strides = row_major_strides(spatial);
  strides.insert(strides.begin(), {pixels, 0});
  const std::vector<Index> loops = loop_variables(epilogue.extents);
  const Index pixel = dot(loops, strides);
  if (pixels == 1 || !each.guard.empty() || !is_computed_as_f32(each)) return std::nullopt;
  const int64_t first = each.offset.constant(), pitch = (each.offset - loops[1] - first).max() / pixel.max();
  if (pitch <= 0 || each.offset != pixel * pitch + loops[1] + first) return std::nullopt;
  return Pooling{store, 1, epilogue.extents[0], epilogue.extents[1], pixels, first, pitch};
}

// Whether every reduction adds up loads of channels of `buffer`, and their squares.
bool sums_channels(const Region& sums, BufferId buffer, const Pooling& pooling) {
  const std::vector<bool> by_pixel = varies_along(sums, sums.parallel_rank(), sums.rank());
  const auto is_by_pixel = [&](int id) -> bool { return by_pixel[id]; };
  for (int id = 0; id < std::ssize(sums.code); ++id) {
    const Instruction& each = sums.code[id];
    if (!by_pixel[id] && each.code != Code::reduce && each.buffer != buffer) continue;
    const bool is_sum = each.op == Op::add && std::ranges::all_of(each.operands, is_by_pixel);
    const bool fits = each.code == Code::load ? each.buffer == buffer && reads_a_channel(each, sums, pooling)
                                              : is_sum || widens(each) || squared_load(sums, each) != nullptr;
    if (!fits || !is_computed_as_f32(each)) return false;
  }
  return true;
}

bool can_pool(const Plan& plan, const Step& step) {
  const auto* conv = std::get_if<Conv>(&step.attributes);
  if (conv == nullptr || step.has_pooling() || distance_of_pairs(step.region) > 0) return false;
  const int64_t filters = step.region.extents[1] / conv->groups;
  return plan.buffers[step.operands[1].buffer].space == Space::constant &&
         filters >= (conv->groups > 1 ? kFewestFiltersOfAGroup : 2);
}

}  // namespace

std::optional<Pooling> as_pooling(const Region& epilogue, const Region& sums) {
  if (sums.reduced != 1) return std::nullopt;
  const auto is_square = [&](const Instruction& each) { return squared_load(sums, each) != nullptr; };
  for (int id = 0; id < std::ssize(epilogue.code); ++id) {
    if (epilogue.code[id].code != Code::store) continue;
    std::optional<Pooling> pooling = pooling_of_store(epilogue, id);
    if (!pooling || pooling->pixels != sums.reduced_size() ||
        !sums_channels(sums, epilogue.code[id].buffer, *pooling))
      continue;
    pooling->moments = std::ranges::any_of(sums.code, is_square) ? 2 : 1;
    return pooling;
  }
  return std::nullopt;
}

Region over_partial_sums(const Region& sums, const Pooling& pooling, int64_t parts, const PartialSumAt& at) {
  const std::vector<bool> by_pixel = varies_along(sums, sums.parallel_rank(), sums.rank());
  const int64_t image_pitch = pooling.pixels * pooling.pitch;
  Shape extents = sums.extents;
  extents.back() = parts;
  const Index part = loop_variables(extents).back();
  RegionWriter writer(extents, 1);
  writer.append(sums, [&](int id, const Instruction& copy) -> std::optional<int> {
    if (copy.code == Code::reduce && parts == 1) return copy.operands[0];
    const Instruction& each = sums.code[id];
    const Instruction* const load = each.code == Code::load ? &each : squared_load(sums, each);
    if (!by_pixel[id] || load == nullptr) return std::nullopt;
    const Index place = place_of(*load, sums, pooling);
    const PartialSum partial = at(load == &each ? 0 : 1, place / image_pitch, place % image_pitch, part);
    return writer.load(DType::f32, partial.buffer, partial.offset, partial.guard);
  });
  return writer.finish();
}

void merge_poolings(Plan& plan) {
  const BufferUses uses(plan);
  const auto is_constant = [&](BufferId id) { return plan.buffers[id].space == Space::constant; };
  for (Step& step : plan.steps) {
    if (step.kind != StepKind::reduce || step.region.reduced_size() < kFewestPixels) continue;
    // It moves to an earlier place, where nothing else may be ready.
    std::vector<BufferId> made = step.reads;
    std::erase_if(made, is_constant);
    if (made.size() != 1 || computed_as(plan.buffers[made[0]].dtype) != DType::f32) continue;
    for (Step* maker : uses.writers[made[0]]) {
      if (!can_pool(plan, *maker) || !as_pooling(maker->region, step.region)) continue;
      maker->pooling = step.region;
      record_accesses(plan.buffers, *maker);
      merge_into(maker->origins, step.origins);
      step.writes.clear();
      break;
    }
  }
  remove_idle_steps(plan);
}

}  // namespace outpace
