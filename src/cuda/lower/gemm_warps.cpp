// The host side of kernels/gemm_warps.cuh.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/lower/families.h"
#include "cuda/lower/gemm_operands.h"
#include "cuda/lower/gemm_prologue.h"
#include "cuda/lower/pooled_sums.h"
#include "cuda/lower/warp_tiling.h"

namespace outpace::cuda {
namespace {

constexpr int kVectorBytes = 16, kLongestStage = 128;
constexpr int kRegistersToCompute = 24;  // a prologue's values and addresses

// Turing multiplies only float16 and integers, and FP8 comes with Ada.
bool has_instruction_for(const PlanarConv& conv, const DeviceSpec& device) {
  const int first_capability =
      conv.is_float8 ? 89 : (conv.dtype == DType::f16 || is_byte(conv.dtype) ? 75 : 80);
  return device.has_tensor_cores() && device.capability >= first_capability;
}

// Of one field of a WindowAxis, in kernels/gemm_feed.cuh.
int field_bits(const PlanarConv::Axis& axis) {
  const bool may_overhang = axis.taps > 1 || axis.pad_before > 0 || axis.pad_after > 0;
  return may_overhang ? static_cast<int>(std::bit_width(static_cast<uint64_t>(axis.taps))) + 1 : 0;
}

int window_bits(const PlanarConv& conv) {
  return 2 * (field_bits(conv.x) + field_bits(conv.y) + field_bits(conv.z));
}

int64_t tap_bytes(const PlanarConv& conv) {
  return round_up(conv.channels * size_of(conv.dtype), kVectorBytes);
}

WarpProblem problem_of(const Plan& plan, const Step& step, const PlanarConv& conv, const DeviceSpec& device,
                       bool dynamic) {
  WarpProblem problem{.groups = conv.groups,
                      .rows = dynamic ? bucket_of_rows(conv, device) : Bucket{conv.pixels(), conv.pixels()},
                      .columns = conv.filters,
                      .depth_bytes = conv.taps() * tap_bytes(conv),
                      .element_bytes = size_of(conv.dtype),
                      .keeps_totals = sums_in_parts(conv),
                      .through_registers = device.capability < 80 || step.has_prologue(),
                      .prepared_bytes = prepared_bytes(step)};
  if (step.has_prologue()) {
    TacticWriter unused(plan, step, dynamic);
    KernelWriter kernel(unused, "");
    const EpilogueCode prologue = emit_input_prologue(step, kernel, 0);
    problem.cell_registers = prologue.cell_registers;
    problem.column_registers = prologue.column_registers + kRegistersToCompute;
  }
  return problem;
}

// The epilogue's loads go before the products if the main loop leaves registers for all that differs by row.
// Otherwise they follow it, and have its registers too.
void set_tiling(Constants& constants, const PlanarConv& conv, const WarpProblem& problem,
                const WarpTiling& tiling, const EpilogueCode& epilogue, bool dynamic) {
  constexpr int kRegistersToFinish = 56, kMargin = 24;
  const int spare = tiling.registers() - tiling.loop_registers(problem) - kMargin;
  const int cell_registers =
      epilogue.cell_registers * tiling.accumulators() / lanes_of(conv, tiling.warp_columns);
  const bool fetches_first = spare >= cell_registers + epilogue.column_registers;
  set_tile_constants(
      constants, conv, epilogue,
      {.rows = tiling.rows(),
       .columns = tiling.columns(),
       .warp_columns = tiling.warp_columns,
       .accumulators = tiling.accumulators(),
       .spare_registers =
           fetches_first ? spare : tiling.registers() - tiling.accumulators() - kRegistersToFinish,
       .block_bytes = tiling.row_bytes});
  constants.set("kFetchesBeforeProducts", fetches_first).set("kThroughRegisters", problem.through_registers);
  constants.set("kPreparesRows", tiling.prepared_bytes > 0);
  constants.set("kThreads", int64_t{32} * tiling.warps())
      .set("kWarpRows", tiling.warp_rows)
      .set("kWarpColumns", tiling.warp_columns);
  constants.set("kRowBytes", tiling.row_bytes).set("kStages", tiling.stages).set("kSplit", tiling.split);
  constants.set("kWholeTiles", !dynamic && conv.pixels() % tiling.rows() == 0).set("kSlidTaps", 1);
}

Tactic make_tactic(const Plan& plan, const Step& step, const DeviceSpec& device, const PlanarConv& conv,
                   const WarpProblem& problem, const WarpTiling& tiling, bool dynamic) {
  const int lanes = lanes_of(conv, tiling.warp_columns), bytes = problem.element_bytes;
  const int64_t filter_bytes = round_up(problem.depth_bytes, kLongestStage),
                tiles = tiling.tiles(problem, conv.pixels());
  const DType sum = is_byte(conv.dtype) && !conv.is_float8 ? DType::i32 : DType::f32;

  TacticWriter tactic(plan, step, dynamic);
  KernelWriter kernel(tactic, step.kind == StepKind::conv ? "conv" : "matmul");
  const std::string input = step.has_prologue() ? "nullptr" : kernel.pointer(input_of(tactic, conv, device));
  const std::string weights =
      kernel.pointer(pack_filters(tactic, conv, tap_bytes(conv) / bytes, filter_bytes / bytes, lanes));
  std::string partials = "nullptr, nullptr";
  if (tiling.split > 1) {
    partials = kernel.pointer(tactic.scratch(sum, tiles * tiling.split * tiling.rows() * tiling.columns()));
    partials += ", " + kernel.pointer(tactic.counters(tiles * tiling.warps()));
  }
  const size_t first_generated = kernel.parameters().size();
  const EpilogueCode epilogue = emit_planar_epilogue(step, conv.groups, lanes, kernel);
  const EpilogueCode prologue = step.has_prologue() ? emit_input_prologue(step, kernel, first_generated)
                                                    : EpilogueCode{"using Prologue = NoPrologue;\n", "{}"};

  Constants constants = planar_constants(conv, kernel);
  set_depth_constants(constants, conv, kernel);
  set_input_extents(constants, conv, conv.pitch, kernel);
  set_tiling(constants, conv, problem, tiling, epilogue, dynamic);
  constants.size("rows", conv.pixels(), kernel).size("tiles", tiles, kernel);
  constants.set("kDepthBytes", problem.depth_bytes).set("kFilterBytes", filter_bytes);
  constants.set("kBitsX", field_bits(conv.x))
      .set("kBitsY", field_bits(conv.y))
      .set("kBitsZ", field_bits(conv.z));
  const bool mixes_groups = conv.bundle > 1 && !is_byte(conv.dtype);
  const std::string plain = set_mixing_of_groups(constants, conv, mixes_groups, kernel);
  const auto partial_sums = set_pooling(
      constants, {conv.pixels(), tiling.rows(), tiling.rows() / tiling.warp_rows}, !mixes_groups, kernel);
  const std::string types = fmt::format("  using Sum = {};\n  using WindowWord = {};\n", storage_type(sum),
                                        window_bits(conv) <= 32 ? "u32" : "u64");
  kernel.launch("gemm_warps.cuh", constants.as_struct(types) + prologue.definition + epilogue.definition,
                fmt::format("WarpGemm<Config, {0}, Prologue, Epilogue>::run({1}, {2}, reinterpret_cast<const "
                            "{0}*>({3}), {4}, {5}, {6}, {7});\n",
                            storage_type(conv.dtype), constants.instance(), input, weights, plain, partials,
                            prologue.instance, epilogue.instance),
                {tiles * tiling.split, 32 * tiling.warps(), tiling.resident, tiling.shared_bytes()});
  add_pooling(tactic, device, partial_sums);
  return tactic.finish();
}

}  // namespace

std::vector<Candidate> propose_warp_gemm(const Plan& plan, const Step& step, const DeviceSpec& device,
                                         const Switches& switches, bool dynamic) {
  std::optional<PlanarConv> planar = for_tensor_cores(plan, step);
  if (!planar || !has_instruction_for(*planar, device)) return {};
  planar = with_groups_bundled(*planar, kVectorBytes);
  if (!planar || window_bits(*planar) > 64 ||
      std::max(planar->pitch * size_of(planar->dtype), planar->taps() * tap_bytes(*planar)) > 1 << 30)
    return {};
  const WarpProblem problem = problem_of(plan, step, *planar, device, dynamic);
  std::vector<Candidate> candidates;
  for (const WarpTiling& tiling : warp_tilings_for(problem, device, switches)) {
    candidates.push_back(
        {"mma " + tiling.name(), [&plan, &step, device, conv = *planar, problem, tiling, dynamic] {
           return make_tactic(plan, step, device, conv, problem, tiling, dynamic);
         }});
  }
  return candidates;
}

}  // namespace outpace::cuda
