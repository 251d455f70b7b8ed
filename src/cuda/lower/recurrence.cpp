// The host side of kernels/recurrence.cuh, whose constants it repeats.
#include "cuda/lower/recurrence.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/lower/routine_call.h"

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
  int64_t count, team, sequences, jobs;
};

// As many clusters as can be resident, which is fewer than the GPU's size suggests, unless jobs are too
// large.
Teams clusters_for(int64_t batch, int64_t directions, int64_t blocks, const Products& products,
                   const DeviceSpec& device) {
  const int64_t team = std::max<int64_t>(blocks, 2);
  const int64_t resident = std::max<int64_t>(device.multiprocessors * 7 / 8 / team / directions, 1);
  const int64_t sequences = std::min<int64_t>(ceil_div(batch, resident), products.most_sequences);
  const int64_t jobs = ceil_div(batch, sequences) * directions;
  return {.count = jobs, .team = team, .sequences = sequences, .jobs = jobs};
}

// A cooperative launch cannot have more blocks than are resident. Its teams take the fewest rounds of jobs.
Teams cooperating_teams_for(int64_t batch, int64_t directions, int64_t blocks, const Products& products,
                            const DeviceSpec& device) {
  const int64_t resident = int64_t{device.multiprocessors} * products.blocks_per_multiprocessor / blocks;
  const int64_t rounds = ceil_div(ceil_div(batch, products.most_sequences) * directions, resident);
  // Blocks that share a multiprocessor slow each other, so they do so only if it spares a round.
  const int64_t spread = std::max<int64_t>(rounds * (device.multiprocessors / blocks) / directions, 1);
  const int64_t sequences = std::min<int64_t>(ceil_div(batch, spread), products.most_sequences);
  const int64_t jobs = ceil_div(batch, sequences) * directions;
  return {.count = ceil_div(jobs, rounds), .team = blocks, .sequences = sequences, .jobs = jobs};
}

}  // namespace

// The weights must fit the registers of one team. Beyond one round of jobs in float32, and two in 16 bits,
// launches of their own for each step are about as fast.
RecurrenceLimits recurrence_limits_of(const DeviceSpec& device, Precision precision) {
  constexpr int64_t kProductsOfARound = 1 << 19;  // in one multiprocessor
  const int64_t round = kProductsOfARound * device.multiprocessors;
  const bool halves = has_16_bits(precision) && device.has_tensor_cores();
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

  RoutineCall call(tactic, "recurrence");
  std::vector<std::string> members;
  for (const View& operand : step.operands) members.push_back(call.at(operand));
  members.push_back(call.at(step.results[0]));
  members.push_back(call.sizes(
      {driven[0], batch, directions, units, layer.starts_backward ? 1 : 0, teams.sequences, teams.team},
      DType::i32));
  const std::string instance = RoutineCall::braced("Layer", members);
  const std::string variant = fmt::format("<Cell{{{0}}}, {1}, {2}{1}, {3}>>", static_cast<int>(layer.cell),
                                          layer.gates(), products.type, ceil_div(units, kColumnsOfAPass));
  KernelWriter::Geometry geometry{.blocks = teams.count * teams.team, .threads = products.threads};
  if (has_clusters) {
    call.add("recur_in_clusters" + variant, {instance});
    geometry.cluster = static_cast<int>(teams.team);
  } else {
    const int64_t mailboxes = 2 * teams.team * products.threads;
    const View counters = {tactic.counters(teams.count * 2 * (1 + mailboxes))};
    call.add("recur_with_mailboxes" + variant,
             {instance, call.sizes({teams.jobs}, DType::i32), call.at(counters)});
    geometry.blocks_per_multiprocessor = products.blocks_per_multiprocessor;
    geometry.is_cooperative = true;
  }
  call.launch("recurrence.cuh", geometry);
}

}  // namespace outpace::cuda
