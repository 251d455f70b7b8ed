#include "cpu/tile/tiling.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "cpu/simd/loops.h"
#include "cpu/tile/tile.h"
#include "region/loops.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kTileElements = 1024;
// A reduced row up to this long stays in one tile, so that a softmax or norm computes nothing twice.
constexpr int64_t kLongestWholeRow = 4096;
constexpr int64_t kMostRows = 256;
constexpr int64_t kFloatsPerCacheLine = 16;

// Rough costs in cycles, which only rank the loops.
constexpr double kVectorElementCost = 0.1, kStridedElementCost = 1.2, kScatteredElementCost = 8;
constexpr double kShortStrideElementCost = 0.9;  // where a cache line serves several elements
constexpr double kPermutedElementCost = 0.3;     // where a load picks them out of whole vectors
constexpr double kListedElementCost = 0.8;       // where one list of places serves every row
constexpr double kRowCost = 8, kFoldCost = 20, kOperationCost = 25;

// Which instructions change along a loop, and which along any other.
struct Variation {
  std::vector<bool> along, otherwise;

  Variation(const Region& region, int loop)
      : along(varies_along(region, loop, loop + 1)), otherwise(varies_along(region, 0, loop)) {
    const std::vector<bool> after = varies_along(region, loop + 1, region.rank());
    for (size_t i = 0; i < after.size(); ++i) otherwise[i] = otherwise[i] || after[i];
  }
};

// Whether a load takes the same places from every row of memory, as a resize does.
bool is_listed(const Instruction& access, int loop, const Variation& varies) {
  const auto is_same_in_every_row = [&](const Index::Term& term) {
    if (term.atom->kind == Atom::Kind::value)
      return !varies.along[term.atom->id] || (term.coefficient == 1 && !varies.otherwise[term.atom->id]);
    return !term.atom->operand.uses_variable(loop) && !is_scattered(term.atom->operand, loop, varies.along);
  };
  return access.code == Code::load && access.dtype == DType::f32 && access.guard.empty() &&
         std::ranges::all_of(access.offset.terms(), is_same_in_every_row);
}

double access_cost(const Instruction& access, int loop, const Variation& varies, double width) {
  const auto scattered = [&](const Index& index) { return is_scattered(index, loop, varies.along); };
  if (scattered(access.offset) && width >= kMaxLanes && is_listed(access, loop, varies))
    return kRowCost / width + kListedElementCost;
  if (scattered(access.offset) || std::ranges::any_of(access.guard, scattered)) return kScatteredElementCost;
  const int64_t stride = access.offset.coefficient(loop);
  if (stride == 0 || stride == 1) return kRowCost / width + kVectorElementCost;
  if (std::abs(stride) > kWidestVectorStride) return kRowCost / width + kStridedElementCost;
  const bool is_permuted =
      access.code == Code::load && held_as(access.dtype) == DType::f32 && stride > 0 && width >= kMaxLanes;
  return kRowCost / width + (is_permuted ? kPermutedElementCost : kShortStrideElementCost);
}

// Cycles for each point of the region, with `loop` along the columns.
double cost_of_columns(const Region& region, int loop, bool tiles_are_full) {
  const std::vector<bool> in_reduction = varies_along(region, region.parallel_rank(), region.rank());
  const bool is_reduced = loop >= region.parallel_rank();
  const Variation varies(region, loop);
  const auto width = static_cast<double>(std::min(region.extents[loop], kTileElements));
  const int64_t reach = region.parallel_size() * (is_reduced ? region.extents[loop] : 1);
  const auto elements = static_cast<double>(tiles_are_full ? kTileElements : std::min(reach, kTileElements));
  double cost = 0;
  for (size_t i = 0; i < region.code.size(); ++i) {
    const Instruction& instruction = region.code[i];
    double own = kOperationCost / elements;
    if (instruction.code == Code::load || instruction.code == Code::store || instruction.code == Code::test) {
      own += access_cost(instruction, loop, varies, width);
    }
    if (instruction.code == Code::reduce && is_reduced) own += kFoldCost / width;
    const bool repeats = in_reduction[i] || instruction.code == Code::reduce;
    cost += repeats ? own : own / static_cast<double>(region.reduced_size());
  }
  return cost;
}

int cheapest_columns(const Region& region, bool tiles_are_full) {
  std::vector<double> costs(region.rank());
  for (int loop = 0; loop < region.rank(); ++loop)
    costs[loop] = cost_of_columns(region, loop, tiles_are_full);
  return static_cast<int>(std::ranges::min_element(costs) - costs.begin());
}

// A parallel loop along which an access is contiguous that is strided along `columns`. A tile that
// is several of its steps high uses whole cache lines on both sides of such a transposition.
std::optional<int> transposed_loop(const Region& region, int columns) {
  for (const Instruction& instruction : region.code) {
    if (std::abs(instruction.offset.coefficient(columns)) <= 1) continue;
    for (int loop = 0; loop < region.parallel_rank(); ++loop) {
      if (instruction.offset.coefficient(loop) == 1) return loop;
    }
  }
  return std::nullopt;
}

// Writes the coordinates of `loops`, outermost first, in terms of one counter, and returns its extent.
int64_t merge_loops(const Region& region, const Axes& loops, int variable, std::vector<Index>& coordinates) {
  Shape extents;
  for (const int loop : loops) extents.push_back(region.extents[loop]);
  const std::vector<Index> parts = unflatten(Index::variable(variable, element_count(extents)), extents);
  for (size_t i = 0; i < loops.size(); ++i) coordinates[loops[i]] = parts[i];
  return element_count(extents);
}

Region with_three_loops(const Region& region, int columns, std::optional<int> fastest_row) {
  Axes rows;
  Axes turns;
  for (int loop = 0; loop < region.rank(); ++loop) {
    if (loop != columns && loop != fastest_row)
      (loop < region.parallel_rank() ? rows : turns).push_back(loop);
  }
  if (fastest_row) rows.push_back(*fastest_row);
  std::vector<Index> coordinates(region.rank());
  const Shape extents = {merge_loops(region, rows, Tiling::kRow, coordinates),
                         merge_loops(region, {columns}, Tiling::kColumn, coordinates),
                         merge_loops(region, turns, Tiling::kTurn, coordinates)};
  return reindexed(region, extents, columns < region.parallel_rank() ? 1 : 2, coordinates);
}

// Cuts `extent` into near-equal pieces of at most about `limit`, in whole vectors.
int64_t even_width(int64_t extent, int64_t limit) {
  return std::min(extent, round_up(ceil_div(extent, ceil_div(extent, limit)), kMaxLanes));
}

}  // namespace

bool is_scattered(const Index& index, int loop, const std::vector<bool>& varies) {
  bool scattered = false;
  index.for_each_leaf([&](const Atom& leaf) {
    scattered = scattered || (leaf.kind == Atom::Kind::value && varies[leaf.id]);
  });
  return scattered || std::ranges::any_of(index.terms(), [&](const Index::Term& term) {
           return term.atom->operand.uses_variable(loop);
         });
}

bool is_best_reduced_along_rows(const Region& region) {
  return cheapest_columns(region, /*tiles_are_full=*/true) >= region.parallel_rank();
}

Tiling tile_region(const Region& original) {
  Region region = with_fewest_divisions(with_simplified_loops(original));
  if (region.rank() == 0) region = reindexed(region, {1}, 0, {});

  const int loop = cheapest_columns(region, /*tiles_are_full=*/false);
  const bool is_reduced = loop >= region.parallel_rank();
  const std::optional<int> transposed = is_reduced ? std::nullopt : transposed_loop(region, loop);
  Tiling tiling{with_three_loops(region, loop, transposed)};

  int64_t widest = is_reduced ? kLongestWholeRow : kTileElements;
  if (transposed) widest /= std::min(region.extents[*transposed], kFloatsPerCacheLine);
  const int64_t columns = even_width(region.extents[loop], widest);
  int64_t rows = std::clamp<int64_t>(kTileElements / columns, 1, kMostRows);
  if (rows > kMaxLanes) rows -= rows % kMaxLanes;
  // Rows that take turns in memory stay together.
  if (transposed && region.extents[*transposed] <= kWidestVectorStride)
    rows = round_up(rows, region.extents[*transposed]);
  tiling.columns = static_cast<int>(columns);
  tiling.rows = static_cast<int>(std::min(rows, tiling.region.extents[Tiling::kRow]));
  return tiling;
}

}  // namespace outpace::cpu
