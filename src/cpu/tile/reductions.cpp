#include "cpu/tile/reductions.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "cpu/tile/tile.h"
#include "cpu/tile/tiling.h"
#include "region/loops.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kLeastPointsToSplit = 32768;
constexpr int64_t kShortestPart = 32;
constexpr int64_t kEnoughBlocks = 8;
constexpr int64_t kPartialResults = 8192;  // eight full tiles
constexpr int64_t kMostPartsOfRows = 64;

// A reduced loop, and into how many equal parts to cut it. What they leave over is one more part.
struct Split {
  int loop;
  int64_t parts;
};

// Whether the innermost reduced loop is too short for a vector, but continues in memory along a
// parallel one, as the channels of a group do. Cut into single steps, it merges with that loop.
bool has_short_inner_loop(const Region& region) {
  const int64_t extent = region.extents.back();
  if (extent >= kShortestPart || region.reduced_size() / extent < kShortestPart) return false;
  const Shape strides = dominant_strides(region);
  return strides.back() == 1 &&
         std::count(strides.begin(), strides.begin() + region.parallel_rank(), extent) > 0;
}

std::optional<Split> find_split(const Region& region) {
  if (region.reduced == 0 || element_count(region.extents) < kLeastPointsToSplit) return std::nullopt;
  if (std::ranges::max(reduction_depths(region)) == 0) return std::nullopt;
  if (has_short_inner_loop(region)) return Split{region.rank() - 1, region.extents.back()};
  int64_t parts = kPartialResults / region.parallel_size();
  if (is_best_reduced_along_rows(region))
    parts = region.parallel_size() < kEnoughBlocks ? kMostPartsOfRows : 1;
  parts = std::max<int64_t>(std::min(parts, region.reduced_size() / kShortestPart), 1);
  const int64_t extent = region.extents[region.parallel_rank()];
  parts = std::min(parts, extent);
  int64_t divisor = parts;
  while (extent % divisor != 0) --divisor;
  if (2 * divisor > parts) parts = divisor;
  return parts > 1 ? std::optional(Split{region.parallel_rank(), parts}) : std::nullopt;
}

// The row-major position among the parallel loops.
Index parallel_position(const Region& region) {
  const Shape extents(region.extents.begin(), region.extents.begin() + region.parallel_rank());
  return dot(loop_variables(extents), row_major_strides(extents));
}

// A new outermost parallel loop counts the parts. They begin at `start`. The region stores nothing yet.
Region over_parts(Region region, Split split, int64_t start, int64_t length) {
  // Dead constants keep the instructions' numbers.
  for (Instruction& instruction : region.code) {
    if (instruction.code == Code::store) instruction = {Code::constant, instruction.dtype};
  }

  Shape extents = region.extents;
  extents[split.loop] = length;
  extents.insert(extents.begin(), split.parts);
  std::vector<Index> coordinates = loop_variables(extents);
  coordinates[split.loop + 1] = coordinates[0] * length + coordinates[split.loop + 1] + start;
  coordinates.erase(coordinates.begin());
  return reindexed(region, extents, region.reduced, coordinates);
}

Instruction load_of(DType dtype, BufferId buffer, const Index& offset) {
  return {.code = Code::load, .dtype = dtype, .buffer = buffer, .offset = offset};
}

void append_store(Region& region, int value, BufferId buffer, const Index& offset) {
  region.code.push_back({.code = Code::store,
                         .dtype = region.code[value].dtype,
                         .operands = {value},
                         .buffer = buffer,
                         .offset = offset});
}

// The reductions that depend on no other become loads. Returns the regions that compute their parts,
// and last the one that combines those.
std::vector<Region> peel_first_reductions(Region& region, Split split, const AddScratch& add_scratch) {
  const int64_t results = region.parallel_size(), extent = region.extents[split.loop];
  const int64_t length = extent / split.parts, left_over = extent % split.parts;
  const int64_t parts = split.parts + (left_over > 0 ? 1 : 0);
  const std::vector<int> depths = reduction_depths(region);
  std::vector<Region> regions = {over_parts(region, split, 0, length)};
  if (left_over > 0) regions.push_back(over_parts(region, {split.loop, 1}, extent - left_over, left_over));
  Region total{{results, parts}, 1};
  // Parts lie innermost if their loop did, so that it still merges with its neighbour.
  const bool is_inner = split.loop > region.parallel_rank();
  const auto place = [&](const Index& result, const Index& part) {
    return is_inner ? result * parts + part : part * results + result;
  };
  const Index result = Index::variable(0, results);
  for (int i = 0; i < std::ssize(depths); ++i) {
    Instruction& reduction = region.code[i];
    if (reduction.code != Code::reduce || depths[i] != 1) continue;
    const DType stored = computed_as(reduction.dtype);
    const BufferId partials = add_scratch(stored, parts * results);
    const BufferId totals = add_scratch(stored, results);
    int64_t earlier_parts = 0;
    for (Region& partial : regions) {
      const Index part = Index::variable(0, partial.extents[0]);
      append_store(partial, i, partials,
                   place(parallel_position(partial) - part * results, part + earlier_parts));
      earlier_parts += partial.extents[0];
    }
    const auto loaded = static_cast<int>(total.code.size());
    total.code.push_back(load_of(reduction.dtype, partials, place(result, Index::variable(1, parts))));
    total.code.push_back({Code::reduce, reduction.dtype, reduction.op, {loaded}});
    append_store(total, loaded + 1, totals, result);
    reduction = load_of(reduction.dtype, totals, parallel_position(region));
  }
  for (Region& partial : regions) partial = without_dead_code(partial);
  regions.push_back(std::move(total));
  return regions;
}

// Once nothing is left to reduce, the reduced loops become parallel, unless that would repeat a store.
Region with_loops_freed(Region region) {
  if (std::ranges::max(reduction_depths(region)) > 0) return region;
  const std::vector<bool> varies = varies_along(region, region.parallel_rank(), region.rank());
  bool all_vary = true;
  for (size_t i = 0; i < region.code.size(); ++i)
    all_vary = all_vary && (region.code[i].code != Code::store || varies[i]);
  if (all_vary) region.reduced = 0;
  return region;
}

}  // namespace

std::vector<Region> with_split_reductions(const Region& region, const AddScratch& add_scratch) {
  std::vector<Region> regions;
  Region rest = with_simplified_loops(without_dead_code(region));
  if (rest.code.empty()) return regions;
  // Parts should be contiguous in memory, which takes loops in its order.
  if (rest.reduced > 0) rest = with_simplified_loops(with_fewest_divisions(rest));
  while (const std::optional<Split> split = find_split(rest)) {
    std::vector<Region> peeled = peel_first_reductions(rest, *split, add_scratch);
    if (split->loop > rest.parallel_rank()) {
      std::ranges::move(with_split_reductions(peeled.front(), add_scratch), std::back_inserter(regions));
      peeled.erase(peeled.begin());
    }
    std::ranges::move(peeled, std::back_inserter(regions));
    rest = with_loops_freed(without_dead_code(rest));
  }
  regions.push_back(std::move(rest));
  return regions;
}

}  // namespace outpace::cpu
