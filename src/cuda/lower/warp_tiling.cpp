#include "cuda/lower/warp_tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/error.h"

namespace outpace::cuda {
namespace {

constexpr int kMostStages = 6, kMostResident = 4, kMostThreads = 1024;
constexpr size_t kTrials = 5;

constexpr std::array<WarpTiling, 14> kShapes = {{{2, 1, 16, 32},
                                                 {4, 1, 16, 32},
                                                 {2, 2, 16, 32},
                                                 {2, 2, 32, 32},
                                                 {4, 1, 32, 32},
                                                 {4, 1, 16, 96},
                                                 {4, 1, 64, 32},
                                                 {4, 1, 32, 64},
                                                 {2, 2, 32, 64},
                                                 {4, 1, 32, 96},
                                                 {4, 2, 32, 64},
                                                 {2, 2, 64, 64},
                                                 {4, 1, 64, 64},
                                                 {4, 2, 64, 64}}};

// In cycles of one multiprocessor. The figures are fitted to trials of ResNet-50 and BERT on an H100. There
// the first estimate is on average within 4% of the best of twelve tilings, and the best of the first five
// within 1%.
constexpr double kSharedBytes = 128, kLoadBytes = 53, kStoreBytes = 20;
constexpr double kStepLatency = 36, kBarrierLatency = 108, kLoadLatency = 1020, kTileLatency = 1050;
constexpr double kSplitLatency = 1800, kExposedShare = 0.9;

// What one mma.sync takes of all four tensor cores. The largest chips have twice the others' rate.
double cycles_of_an_instruction(const DeviceSpec& device) {
  return device.capability == 80 || device.capability == 90 || device.capability / 10 == 10 ? 2 : 4;
}

double estimated_cycles(const WarpTiling& tiling, const WarpProblem& problem, int64_t rows,
                        const DeviceSpec& device) {
  const double results = tiling.rows() * tiling.columns(), steps = tiling.row_bytes / 32.0;
  const auto blocks =
      static_cast<double>(ceil_div(ceil_div(problem.depth_bytes, tiling.row_bytes), tiling.split));
  const auto share =
      static_cast<double>(ceil_div(tiling.tiles(problem, rows) * tiling.split, device.multiprocessors));
  const double together = std::min<double>(share, tiling.resident);

  // One block of the reduction takes a soft maximum of its products, its traffic and waiting.
  const double multiply =
      results / 128 * steps * cycles_of_an_instruction(device) / std::min(tiling.warps() * together / 4, 1.0);
  const double loaded = (tiling.rows() + tiling.columns()) * tiling.row_bytes;
  const double shared =
      (tiling.warps() * (tiling.warp_rows + tiling.warp_columns) * tiling.row_bytes + loaded) / kSharedBytes;
  const double wait = std::max(kBarrierLatency + steps * kStepLatency,
                               tiling.stages > blocks ? 0 : kLoadLatency / (tiling.stages - 1)) /
                      together;
  const auto cube = [](double x) { return x * x * x; };
  const double products =
      blocks * std::cbrt(cube(multiply) + cube(shared) + cube(loaded / kLoadBytes) + cube(wait));

  const double stored =
      results * (std::max(problem.element_bytes, 2) + (tiling.split > 1 ? 8 : 0)) / kStoreBytes;
  const double ends = stored + kTileLatency / together;
  const auto [shorter, longer] = std::minmax(products, ends);
  const double partials = tiling.split > 1 ? kSplitLatency + tiling.split * results * 4 / kLoadBytes : 0;
  return share * (longer + (share > together && together > 1 ? kExposedShare : 1) * shorter) + partials;
}

// The geometric mean of the ends of the bucket and its middle.
double typical_cycles(const WarpTiling& tiling, const WarpProblem& problem, const DeviceSpec& device) {
  double product = 1;
  for (const int64_t rows :
       {problem.rows.least, (problem.rows.least + problem.rows.most) / 2, problem.rows.most})
    product *= estimated_cycles(tiling, problem, rows, device);
  return std::cbrt(product);
}

// Gives the tiling as many stages as are of use, and says whether it fits.
bool fit(WarpTiling& tiling, const WarpProblem& problem, const DeviceSpec& device) {
  constexpr int kEpilogueRegisters = 64;
  constexpr int kMostBytesOfAThread = 128;  // of a stage's input; the addresses of more would spill
  const int64_t blocks = ceil_div(problem.depth_bytes, tiling.row_bytes),
                tiles = tiling.tiles(problem, problem.rows.most);
  if (std::max(tiling.loop_registers(problem), tiling.accumulators() + kEpilogueRegisters) >
      tiling.registers())
    return false;
  if (32 * tiling.warps() * tiling.resident > kMostThreads) return false;
  if (tiling.rows() * tiling.row_bytes > 32 * tiling.warps() * kMostBytesOfAThread) return false;
  if (tiling.columns() > 32 && tiling.columns() >= 2 * problem.columns) return false;
  if (tiling.rows() > 32 && tiling.rows() >= 2 * problem.rows.most) return false;
  if (tiling.split > 1 &&
      (tiles * tiling.split > int64_t{device.multiprocessors} * tiling.resident || blocks < 2 * tiling.split))
    return false;
  const int reserved = device.capability >= 80 ? 1024 : 0;  // by the driver, for each block
  const int budget = (device.shared_bytes + reserved) / tiling.resident - reserved;
  const int64_t useful = problem.through_registers ? 2 : ceil_div(blocks, tiling.split) + 1;
  tiling.stages = static_cast<int>(std::min<int64_t>(useful, kMostStages));
  while (tiling.stages > 0 && tiling.shared_bytes() > budget) --tiling.stages;
  return tiling.stages >= std::min<int64_t>(useful, 3);
}

}  // namespace

std::string WarpTiling::name() const {
  return fmt::format("{}x{} by {} warps, {} stages of {}, {} resident{}", rows(), columns(), warps(), stages,
                     row_bytes, resident, split > 1 ? fmt::format(", split {}", split) : "");
}

// Each quarter of a multiprocessor has 512 registers for each of 32 lanes.
int WarpTiling::registers() const {
  return std::min(512 / static_cast<int>(ceil_div(int64_t{warps()} * resident, 4)) / 8 * 8, 255);
}

int WarpTiling::loop_registers(const WarpProblem& problem) const {
  constexpr int kOthers = 28;
  const int rows_in_a_pass = 32 * warps() * 16 / row_bytes, input_passes = rows() / rows_in_a_pass;
  const int fragments = (warp_rows + warp_columns) / 2;  // of two steps
  const int fetched = input_passes * problem.cell_registers + problem.column_registers +
                      4 * static_cast<int>(ceil_div(columns(), rows_in_a_pass));
  return accumulators() * (problem.keeps_totals ? 2 : 1) + fragments + 2 * input_passes +
         (problem.through_registers ? fetched : 0) + kOthers;
}

int64_t WarpTiling::tiles(const WarpProblem& problem, int64_t row_count) const {
  return ceil_div(row_count, rows()) * problem.groups * ceil_div(problem.columns, columns());
}

std::vector<WarpTiling> warp_tilings_for(const WarpProblem& problem, const DeviceSpec& device,
                                         const Switches& switches) {
  std::multimap<double, WarpTiling> ranked;
  for (WarpTiling tiling : kShapes) {
    tiling.prepared_bytes = problem.prepared_bytes;
    for (tiling.split = 1; tiling.split <= (switches.split_k ? 16 : 1); tiling.split *= 2) {
      for (tiling.row_bytes = 64; tiling.row_bytes <= 128; tiling.row_bytes *= 2) {
        for (tiling.resident = 1; tiling.resident <= kMostResident; ++tiling.resident) {
          if (fit(tiling, problem, device)) ranked.emplace(typical_cycles(tiling, problem, device), tiling);
        }
      }
    }
  }
  // The estimate cannot know a card that it was not fitted to, so the trials go to tilings that differ much.
  std::vector<WarpTiling> tilings;
  std::set<std::array<int, 4>> kinds;
  for (auto entry = ranked.begin(); entry != ranked.end() && tilings.size() < kTrials; ++entry) {
    const WarpTiling& tiling = entry->second;
    if (kinds.insert({tiling.rows(), tiling.columns(), tiling.warps(), tiling.split}).second)
      tilings.push_back(tiling);
  }
  return tilings;
}

}  // namespace outpace::cuda
