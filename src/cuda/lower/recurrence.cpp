// The host side of kernels/recurrence.cuh, whose constants it repeats.
#include "cuda/lower/recurrence.h"

#include <algorithm>

#include "base/error.h"

namespace outpace::cuda {
namespace {

constexpr int64_t kUnitsOfABlock = 32, kColumnsOfAPass = 64, kLargestTeam = 8;

// One of the classes of kernels/recurrence_products.cuh.
struct Products {
  std::string_view type;  // up to its gates
  int threads, most_sequences;
  int blocks_per_multiprocessor;  // that fit any GPU, with the most registers that a thread can have
};

Products products_for(const TacticWriter& tactic, const DeviceSpec& device) {
  if (!tactic.may_round_to_halves() || !device.has_tensor_cores()) return {"ExactProducts<", 512, 16, 1};
  return {tactic.plan().precision == Precision::fp16 ? "HalfProducts<f16, " : "HalfProducts<bf16, ", 128, 8,
          2};
}

// How sequences are shared out. A job is `sequences` of them in one direction, and `team` blocks take it.
struct Teams {
  int64_t count, team, sequences;
};

// As many clusters as can be resident, which is fewer than the GPU's size suggests, unless jobs are too
// large.
Teams clusters_for(int64_t batch, int64_t directions, int64_t blocks, const Products& products,
                   const DeviceSpec& device) {
  const int64_t team = std::max<int64_t>(blocks, 2);
  const int64_t resident = std::max<int64_t>(device.multiprocessors * 7 / 8 / team / directions, 1);
  const int64_t sequences = std::min<int64_t>(ceil_div(batch, resident), products.most_sequences);
  return {ceil_div(batch, sequences) * directions, team, sequences};
}

// A cooperative launch cannot have more blocks than are resident. Its teams take the fewest rounds of jobs.
Teams cooperating_teams_for(int64_t batch, int64_t directions, int64_t blocks, const Products& products,
                            const DeviceSpec& device) {
  const int64_t resident = int64_t{device.multiprocessors} * products.blocks_per_multiprocessor / blocks;
  const int64_t rounds = ceil_div(ceil_div(batch, products.most_sequences) * directions, resident);
  // Blocks that share a multiprocessor slow each other, so they do so only if it spares a round.
  const int64_t spread = std::max<int64_t>(rounds * (device.multiprocessors / blocks) / directions, 1);
  const int64_t sequences = std::min<int64_t>(ceil_div(batch, spread), products.most_sequences);
  return {ceil_div(ceil_div(batch, sequences) * directions, rounds), blocks, sequences};
}

}  // namespace

// The weights must fit the registers of one team. Beyond one round of jobs in float32, and two in 16 bits,
// launches of their own for each step are about as fast.
RecurrenceLimits recurrence_limits_of(const DeviceSpec& device, Precision precision) {
  constexpr int64_t kProductsOfARound = 1 << 19;  // in one multiprocessor
  const int64_t round = kProductsOfARound * device.multiprocessors;
  const bool halves =
      (precision == Precision::fp16 || precision == Precision::bf16) && device.has_tensor_cores();
  return {.units = kUnitsOfABlock * std::min<int64_t>(kLargestTeam, device.multiprocessors),
          .products = halves ? 2 * round : round * 13 / 16};  // some multiprocessors make no whole team
}

void add_recurrence(TacticWriter& tactic, const DeviceSpec& device) {
  const Step& step = tactic.step();
  const auto& layer = std::get<Recurrence>(step.attributes);
  const Shape& driven = step.operands[0].shape;
  const int64_t batch = driven[1], directions = driven[2], units = step.results[0].shape[3];
  const bool has_clusters = device.capability >= 90;
  const Products products = products_for(tactic, device);
  const Teams teams = (has_clusters ? clusters_for : cooperating_teams_for)(
      batch, directions, ceil_div(units, kUnitsOfABlock), products, device);

  KernelWriter kernel(tactic, "recurrence");
  std::string arguments = "Layer{";
  for (const View& operand : step.operands) arguments += kernel.pointer(operand) + ", ";
  arguments += kernel.pointer(step.results[0]);
  for (const int64_t size : {driven[0], batch, directions, units, int64_t{layer.starts_backward ? 1 : 0},
                             teams.sequences, teams.team})
    arguments += ", " + kernel.number(DType::i32, {.integer = size});
  arguments += "}";
  if (!has_clusters) {
    arguments += ", " + kernel.number(DType::i32, {.integer = ceil_div(batch, teams.sequences) * directions});
    const int64_t mailboxes = 2 * teams.team * products.threads;
    arguments += ", " + kernel.pointer(tactic.counters(teams.count * 2 * (1 + mailboxes)));
  }
  kernel.launch("recurrence.cuh", "",
                fmt::format("release_next_kernel();\nawait_previous_kernel();\n"
                            "recur_{0}<Cell{{{1}}}, {2}, {3}{2}, {4}>>({5});\n",
                            has_clusters ? "in_clusters" : "with_mailboxes", static_cast<int>(layer.cell),
                            layer.gates(), products.type, ceil_div(units, kColumnsOfAPass), arguments),
                {.blocks = teams.count * teams.team,
                 .threads = products.threads,
                 .blocks_per_multiprocessor = has_clusters ? 0 : products.blocks_per_multiprocessor,
                 .cluster = has_clusters ? static_cast<int>(teams.team) : 1,
                 .is_cooperative = !has_clusters});
}

}  // namespace outpace::cuda
