#include "region/loops.h"

#include <algorithm>
#include <optional>

namespace outpace {
namespace {

template <typename Visit>
void for_each_index(const Region& region, Visit visit) {
  for (const Instruction& instruction : region.code) {
    visit(instruction.offset);
    for (const Index& condition : instruction.guard) visit(condition);
  }
}

int division_count(const Region& region) {
  int count = 0;
  for_each_index(region, [&](const Index& index) { count += index.division_count(); });
  return count;
}

// The loops of `region` in another order, without those that `order` leaves out.
Region reordered(const Region& region, const Axes& order) {
  Shape extents;
  std::vector<Index> coordinates(region.rank());
  int reduced = 0;
  for (const int loop : order) {
    coordinates[loop] = Index::variable(static_cast<int>(extents.size()), region.extents[loop]);
    extents.push_back(region.extents[loop]);
    reduced += loop >= region.parallel_rank() ? 1 : 0;
  }
  return reindexed(region, extents, reduced, coordinates);
}

Region with_loop_merged_into_next(const Region& region, int loop) {
  Shape extents = region.extents;
  extents[loop + 1] *= extents[loop];
  extents.erase(extents.begin() + loop);
  std::vector<Index> coordinates = loop_variables(extents);
  const Index both = coordinates[loop];
  coordinates[loop] = both % region.extents[loop + 1];
  coordinates.insert(coordinates.begin() + loop, both / region.extents[loop + 1]);
  return reindexed(region, extents, region.reduced - (loop >= region.parallel_rank() ? 1 : 0), coordinates);
}

// Replaces `loop` by two, of which the inner counts to `factor`.
Region with_split_loop(const Region& region, int loop, int64_t factor) {
  Shape extents = region.extents;
  extents[loop] /= factor;
  extents.insert(extents.begin() + loop + 1, factor);
  std::vector<Index> coordinates;
  for (int i = 0; i < region.rank(); ++i) {
    const int moved = i < loop ? i : i + 1;
    coordinates.push_back(Index::variable(moved, extents[moved]));
  }
  coordinates[loop] = Index::variable(loop, extents[loop]) * factor + coordinates[loop];
  return reindexed(region, extents, region.reduced + (loop >= region.parallel_rank() ? 1 : 0), coordinates);
}

// The region with one loop split where an index divides its counter, if that saves a division.
std::optional<Region> with_one_division_fewer(const Region& region) {
  std::vector<std::pair<int, int64_t>> splits;
  for_each_index(region, [&](const Index& index) {
    for (const Index::Term& term : index.terms()) {
      for (const Index::Term& inner : term.atom->operand.terms()) {
        if (inner.atom->kind != Atom::Kind::variable || term.atom->divisor % inner.coefficient != 0) continue;
        splits.emplace_back(inner.atom->id, std::abs(term.atom->divisor / inner.coefficient));
      }
    }
  });
  std::ranges::sort(splits);
  splits.erase(std::unique(splits.begin(), splits.end()), splits.end());
  for (const auto& [loop, factor] : splits) {
    if (factor == 1 || factor >= region.extents[loop] || region.extents[loop] % factor != 0) continue;
    Region split = with_split_loop(region, loop, factor);
    if (division_count(split) < division_count(region)) return split;
  }
  return std::nullopt;
}

Region in_order_of_memory(const Region& region) {
  const Shape strides = dominant_strides(region);
  Axes order;
  for (int loop = 0; loop < region.rank(); ++loop) {
    if (region.extents[loop] > 1) order.push_back(loop);
  }
  const auto key = [&](int loop) {
    return std::tuple(loop >= region.parallel_rank(), strides[loop] != 0, -strides[loop]);
  };
  std::stable_sort(order.begin(), order.end(), [&](int left, int right) { return key(left) < key(right); });
  Region result = reordered(region, order);
  for (int loop = result.rank() - 2; loop >= 0; --loop) {
    if (loop + 1 == result.parallel_rank()) continue;
    Region merged = with_loop_merged_into_next(result, loop);
    if (division_count(merged) <= division_count(result)) result = std::move(merged);
  }
  return result;
}

// The extent of the loop that steps from each element to the next, or zero.
int64_t contiguous_extent(const Region& region) {
  const Shape strides = dominant_strides(region);
  const auto found = std::ranges::find(strides, 1);
  return found == strides.end() ? 0 : region.extents[found - strides.begin()];
}

}  // namespace

Region with_fewest_divisions(Region region) {
  while (std::optional<Region> split = with_one_division_fewer(region)) region = std::move(*split);
  return region;
}

// A reshape can join the axis that is innermost in memory with outer ones, as a group norm's joins channels
// with pixels.
Region with_simplified_loops(const Region& region) {
  constexpr int64_t kShortestUsefulRun = 16;
  Region ordered = in_order_of_memory(region);
  if (contiguous_extent(ordered) > 0) return ordered;
  Region split = in_order_of_memory(with_fewest_divisions(region));
  return std::move(contiguous_extent(split) >= kShortestUsefulRun ? split : ordered);
}

}  // namespace outpace
