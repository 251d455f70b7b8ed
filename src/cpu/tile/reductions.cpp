#include "cpu/tile/reductions.h"

#include <algorithm>

#include "cpu/tile/tiling.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kLeastPointsToSplit = 32768;
constexpr int64_t kShortestPart = 32;
constexpr int64_t kEnoughBlocks = 8;
constexpr int64_t kPartialResults = 8192;  // eight full tiles
constexpr int64_t kMostPartsOfRows = 64;

// Into how many equal parts to cut the outermost reduced loop.
int64_t part_count(const Region& region) {
  if (region.reduced == 0 || region.parallel_size() * region.reduced_size() < kLeastPointsToSplit) return 1;
  if (std::ranges::max(reduction_depths(region)) == 0) return 1;
  int64_t parts = kPartialResults / region.parallel_size();
  if (is_best_reduced_along_rows(region))
    parts = region.parallel_size() < kEnoughBlocks ? kMostPartsOfRows : 1;
  parts = std::max<int64_t>(std::min(parts, region.reduced_size() / kShortestPart), 1);
  while (region.extents[region.parallel_rank()] % parts != 0) --parts;
  return parts;
}

// The row-major position among the parallel loops.
Index parallel_position(const Region& region) {
  const Shape extents(region.extents.begin(), region.extents.begin() + region.parallel_rank());
  return dot(loop_variables(extents), row_major_strides(extents));
}

// A new outermost parallel loop counts the parts. The region stores nothing yet.
Region over_parts(Region region, int64_t parts) {
  // Dead constants keep the instructions' numbers.
  for (Instruction& instruction : region.code) {
    if (instruction.code == Code::store) instruction = {Code::constant, instruction.dtype};
  }
  const int cut = region.parallel_rank();
  Shape extents = region.extents;
  const int64_t length = extents[cut] /= parts;
  extents.insert(extents.begin(), parts);
  std::vector<Index> coordinates = loop_variables(extents);
  coordinates[cut + 1] = coordinates[0] * length + coordinates[cut + 1];
  coordinates.erase(coordinates.begin());
  return reindexed(region, extents, region.reduced, coordinates);
}

Instruction load_of(DType dtype, BufferId buffer, const Index& offset) {
  return {.code = Code::load, .dtype = dtype, .buffer = buffer, .offset = offset};
}

void append_store(Region& region, int value, BufferId buffer) {
  region.code.push_back({.code = Code::store,
                         .dtype = region.code[value].dtype,
                         .operands = {value},
                         .buffer = buffer,
                         .offset = parallel_position(region)});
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

std::vector<int> reduction_depths(const Region& region) {
  std::vector<int> depths;
  depths.reserve(region.code.size());
  for (const Instruction& instruction : region.code) {
    int depth = 0;
    for (const int dependency : dependencies_of(instruction)) depth = std::max(depth, depths[dependency]);
    depths.push_back(depth + (instruction.code == Code::reduce ? 1 : 0));
  }
  return depths;
}

std::vector<Region> with_split_reductions(
    const Region& region, const std::function<BufferId(DType, int64_t elements)>& add_scratch) {
  std::vector<Region> regions;
  Region rest = with_simplified_loops(without_dead_code(region));
  if (rest.code.empty()) return regions;
  for (int64_t parts = part_count(rest); parts > 1; parts = part_count(rest)) {
    const int64_t results = rest.parallel_size();
    const std::vector<int> depths = reduction_depths(rest);
    Region partial = over_parts(rest, parts);
    Region total{{results, parts}, 1};
    const Index part_offset = Index::variable(1, parts) * results + Index::variable(0, results);
    for (int i = 0; i < static_cast<int>(depths.size()); ++i) {
      Instruction& reduction = rest.code[i];
      if (reduction.code != Code::reduce || depths[i] != 1) continue;
      const DType stored =
          reduction.dtype == DType::f16 || reduction.dtype == DType::bf16 ? DType::f32 : reduction.dtype;
      const BufferId partials = add_scratch(stored, parts * results);
      const BufferId totals = add_scratch(stored, results);
      append_store(partial, i, partials);
      const auto loaded = static_cast<int>(total.code.size());
      total.code.push_back(load_of(reduction.dtype, partials, part_offset));
      total.code.push_back({Code::reduce, reduction.dtype, reduction.op, {loaded}});
      append_store(total, loaded + 1, totals);
      reduction = load_of(reduction.dtype, totals, parallel_position(rest));
    }
    regions.push_back(without_dead_code(partial));
    regions.push_back(std::move(total));
    rest = with_loops_freed(without_dead_code(rest));
  }
  regions.push_back(std::move(rest));
  return regions;
}

}  // namespace outpace::cpu
