#include "cuda/lower/gemm_tiling.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"

namespace outpace::cuda {
namespace {

constexpr int kMostStages = 12;
constexpr int kMostWeightBlocks = 256;  // more than shared memory holds
constexpr int kReservedBytes = 1024;    // of shared memory, by the driver for each block

constexpr size_t kTrials = 7;

// In cycles of one multiprocessor. The figures are fitted to trials on an H100, where the first estimate is
// on average within 5% of the best tiling, and the best of the first seven within 1%.
constexpr double kLoadBytes = 94, kLoadBytesOfAll = 7700, kMulticastShare = 1.15, kStoreBytes = 23;
constexpr int kLeastRowCost = 96;  // in bytes: the copy engine is little faster on short rows
constexpr double kBlockLatency = 130, kLoadLatency = 890, kEpilogueLatency = 80, kExposedShare = 0.1;
constexpr double kSplitPerResult = 0.25, kSplitPerBlock = 11, kMulticastLatency = 350;
constexpr int kTurnsAsWarpgroups = 4;  // taking turns hides as much of an epilogue as this many would
// A cluster lies within one group of multiprocessors, so large ones leave some idle.
constexpr double kShareForLargeClusters = 0.88;
// Blocks that could each have a multiprocessor often share one, as the last kernel still holds the others.
constexpr double kCrowding = 1.29;

int64_t column_tiles(const GemmTiling& tiling, const GemmProblem& problem) {
  return problem.groups * ceil_div(problem.columns, tiling.columns);
}

double estimated_cycles(const GemmTiling& tiling, const GemmProblem& problem, const DeviceSpec& device) {
  const double results = tiling.rows * tiling.columns;
  const auto blocks = static_cast<double>(ceil_div(problem.blocks, tiling.split));
  const auto work = static_cast<double>(tiling.tiles(problem) * tiling.split);
  const double waves =
      std::ceil(work / (device.multiprocessors * (tiling.split > 2 ? kShareForLargeClusters : 1)));

  // One block of the reduction takes a soft maximum of its products, its loads and waiting for them.
  const double multiply = problem.slid_taps * problem.row_bytes / 32.0 * tiling.rows / 64 *
                          std::max(tiling.columns / 2.0, 16 + tiling.columns / 4.0);
  const double sharers = tiling.keeps_weights ? std::ceil(waves / tiling.resident)
                                              : (tiling.multicast > 1 ? kMulticastShare : 1);
  const double load = (tiling.rows + problem.overhang + problem.slid_taps * tiling.columns / sharers) *
                      std::max(problem.row_bytes, kLeastRowCost) /
                      std::min(kLoadBytes, kLoadBytesOfAll * waves / work);
  const double wait = std::max(kBlockLatency * problem.slid_taps,
                               tiling.stages >= blocks ? 0 : kLoadLatency / tiling.stages) /
                      std::min<double>(tiling.resident, waves);
  const auto fourth_power = [](double x) { return x * x * x * x; };
  const double products =
      blocks * std::sqrt(std::sqrt(fourth_power(multiply) + fourth_power(load) + fourth_power(wait)));

  // Requantizing a byte takes as long as storing a half.
  const double epilogue =
      kEpilogueLatency + results * std::max(problem.element_bytes, 2) / kStoreBytes /
                             (tiling.takes_turns ? kTurnsAsWarpgroups : tiling.warpgroups);
  const auto [shorter, longer] = std::minmax(products, epilogue);
  const bool overlaps = waves > 1 && (tiling.takes_turns || tiling.resident > 1);
  const double tiles =
      overlaps ? waves * (longer + kExposedShare * shorter) + shorter : waves * (longer + shorter);
  const double split = tiling.split > 1 ? kSplitPerResult * results + kSplitPerBlock * work : 0;
  const bool crowded = tiling.resident > 1 && waves == 1 && 2 * work > device.multiprocessors;
  return tiles * (crowded ? kCrowding : 1) + split + (tiling.multicast > 1 ? kMulticastLatency : 0);
}

// Over a range of rows, the geometric mean of the ends and the middle.
double typical_cycles(const GemmTiling& tiling, GemmProblem problem, const DeviceSpec& device) {
  if (problem.least_rows == 0) return estimated_cycles(tiling, problem, device);
  double product = 1;
  for (const int64_t rows : {problem.least_rows, (problem.least_rows + problem.rows) / 2, problem.rows}) {
    problem.rows = rows;
    product *= estimated_cycles(tiling, problem, device);
  }
  return std::cbrt(product);
}

// Gives the tiling as many stages as are of use, and says whether it fits.
bool fit(GemmTiling& tiling, const GemmProblem& problem, const DeviceSpec& device) {
  const int64_t tiles = tiling.tiles(problem), grid = tiling.grid(problem, device);
  const int other_registers = 36 + 2 * problem.prepared_bytes;
  if (tiling.accumulators() * (problem.keeps_totals ? 2 : 1) + other_registers > tiling.registers())
    return false;
  if (tiling.columns >= problem.columns + 32) return false;
  if (tiling.rows > 64 && tiling.rows >= 2 * problem.rows) return false;
  if ((tiling.takes_turns || tiling.keeps_weights) && tiles <= grid) return false;
  if (tiling.keeps_weights && 8 * column_tiles(tiling, problem) > device.multiprocessors) return false;
  if (tiling.split > 1 &&
      (grid > int64_t{device.multiprocessors} * tiling.resident || problem.blocks < 2 * tiling.split))
    return false;
  if (tiling.multicast > 1 && (problem.row_bytes < 128 || problem.blocks * problem.slid_taps < 4 ||
                               tiles < device.multiprocessors * 2 / 3))
    return false;
  const int budget = (device.shared_bytes + kReservedBytes) / tiling.resident - kReservedBytes;
  const int64_t useful =
      std::max<int64_t>(ceil_div(problem.blocks, tiling.split) * ceil_div(tiles * tiling.split, grid), 2);
  tiling.stages = static_cast<int>(std::min<int64_t>(useful, kMostStages));
  while (tiling.stages > 0 && tiling.shared_bytes(problem) > budget) --tiling.stages;
  return tiling.stages >= std::min<int64_t>(useful, 3);
}

std::vector<GemmTiling> every_tiling(const Switches& switches) {
  const std::vector<GemmTiling> shapes = {
      {.rows = 64, .resident = 2},
      {.rows = 64, .resident = 3},
      {.rows = 128, .resident = 2},
      {.rows = 128, .warpgroups = 2, .resident = 2},
      {.rows = 128, .warpgroups = 2},
      {.rows = 256, .warpgroups = 2},
      {.rows = 64, .warpgroups = 2, .takes_turns = true},
      {.rows = 128, .warpgroups = 2, .takes_turns = true},
  };
  std::vector<GemmTiling> tilings;
  for (GemmTiling tiling : shapes) {
    for (tiling.columns = 32; tiling.columns <= 256; tiling.columns += 32) {
      tilings.push_back(tiling);
      tilings.emplace_back(tiling).keeps_weights = true;
      if (tiling.resident == 1 && switches.multicast) tilings.emplace_back(tiling).multicast = 2;
      if (tiling.takes_turns || tiling.rows != 64 * tiling.warpgroups || tiling.resident > 2 ||
          !switches.split_k)
        continue;
      for (const int split : {2, 4, 8}) tilings.emplace_back(tiling).split = split;
    }
  }
  return tilings;
}

}  // namespace

std::string GemmTiling::name() const {
  return fmt::format("{}x{} {}{}, {} stages, {} resident{}{}{}{}", rows, columns,
                     warpgroups == 1 ? "single" : "pair", takes_turns ? " in turns" : "", stages, resident,
                     split > 1 ? fmt::format(", split {}", split) : "", multicast > 1 ? ", multicast" : "",
                     keeps_weights ? ", weights kept" : "", slides ? ", sliding" : "");
}

bool GemmTiling::shifts_registers() const { return warpgroups == 2 && resident == 1 && accumulators() > 64; }

// Each quarter of a multiprocessor has 512 registers for each of 32 lanes.
int GemmTiling::registers() const {
  return shifts_registers()
             ? 232
             : std::min(512 / static_cast<int>(ceil_div(int64_t{threads()} / 32 * resident, 4)) / 8 * 8, 248);
}

int GemmTiling::shared_bytes(const GemmProblem& problem) const {
  const auto input_bytes =
      static_cast<int>(round_up(int64_t{rows + problem.overhang} * problem.row_bytes, 1024));
  const int64_t weight_blocks = std::min<int64_t>(keeps_weights ? problem.blocks : stages, kMostWeightBlocks);
  return stages * (input_bytes + 16) +
         static_cast<int>(weight_blocks) * problem.slid_taps * columns * problem.row_bytes +
         (split > 1 ? rows * columns * 4 : 0) + (takes_turns ? 3 : 2) * rows * problem.prepared_bytes + 16;
}

int64_t GemmTiling::tiles(const GemmProblem& problem) const {
  return round_up(ceil_div(problem.rows, rows), multicast) * column_tiles(*this, problem);
}

int64_t GemmTiling::grid(const GemmProblem& problem, const DeviceSpec& device) const {
  if (split > 1) return tiles(problem) * split;
  const int64_t multiple = keeps_weights ? column_tiles(*this, problem) : multicast;
  return std::min(tiles(problem),
                  std::max<int64_t>(device.multiprocessors * resident / multiple, 1) * multiple);
}

std::vector<GemmTiling> tilings_for(const std::vector<GemmProblem>& problems, const DeviceSpec& device,
                                    const Switches& switches) {
  std::multimap<double, std::pair<GemmTiling, int64_t>> ranked;  // with their grids
  for (const GemmProblem& problem : problems) {
    for (GemmTiling tiling : every_tiling(switches)) {
      tiling.slides = problem.slid_taps > 1;
      tiling.prepares_rows = problem.prepared_bytes > 0;
      if (!fit(tiling, problem, device)) continue;
      // Where the weights can stay beside a long ring, loading them again has no advantage.
      GemmTiling keeping = tiling;
      keeping.keeps_weights = true;
      if (!tiling.keeps_weights && tiling.split == 1) {
        keeping.multicast = 1;
        if (fit(keeping, problem, device) && keeping.stages >= tiling.stages) continue;
      }
      ranked.emplace(typical_cycles(tiling, problem, device),
                     std::pair(tiling, tiling.grid(problem, device)));
    }
  }
  std::vector<GemmTiling> tilings;
  std::set<std::pair<std::string, int64_t>> kernels;
  for (auto entry = ranked.begin(); entry != ranked.end() && tilings.size() < kTrials; ++entry) {
    const auto& [tiling, grid] = entry->second;
    // Tilings that differ only in residency make the same kernel.
    GemmTiling kernel = tiling;
    kernel.resident = 1;
    if (kernels.emplace(kernel.name(), grid).second) tilings.push_back(tiling);
  }
  return tilings;
}

}  // namespace outpace::cuda
