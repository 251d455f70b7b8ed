// The host side of kernels/gemm_warpgroups.cuh.
#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "cuda/lower/families.h"
#include "cuda/lower/gemm_operands.h"
#include "cuda/lower/gemm_tiling.h"
#include "cuda/lower/pooled_sums.h"
#include "cuda/lower/wgmma.h"

namespace outpace::cuda {
namespace {

constexpr int64_t kMostOverhang = 32;

// TMA's im2col mode has 16 bits for the corners and taps of all axes together.
int64_t farthest_corner(const PlanarConv& conv) { return conv.has_depth() ? 15 : 127; }

bool fits_im2col(const PlanarConv& conv) {
  const int64_t most = farthest_corner(conv);
  return std::ranges::all_of(std::array{conv.z, conv.y, conv.x}, [&](const PlanarConv::Axis& axis) {
    const int64_t reach = (axis.taps - 1) * axis.dilation;
    return axis.stride <= 8 && axis.pad_before <= most && reach <= 2 * most &&
           std::abs(axis.pad_after - reach) <= most;
  });
}

// Where the taps of a row lie side by side in memory, they are channels of one wide, overlapping pixel.
// That gives a thin convolution full rows to load.
PlanarConv with_taps_as_channels(PlanarConv conv) {
  const PlanarConv::Axis x = conv.x;
  const bool adjacent = conv.groups * conv.bundle == 1 && conv.pitch == conv.channels && x.dilation == 1 &&
                        x.pad_before == 0 && x.pad_after == 0;
  if (!adjacent || conv.channels * size_of(conv.dtype) % 128 == 0) return conv;
  conv.channels *= x.taps;
  conv.x.taps = 1;
  conv.x.pad_after = 1 - x.taps;
  return conv;
}

bool can_slide(const PlanarConv& conv) {
  const PlanarConv::Axis& x = conv.x;
  return x.taps > 1 && x.stride == 1 && (x.taps - 1) * x.dilation <= kMostOverhang &&
         x.pad_after <= farthest_corner(conv);
}

// What the copy engine sees of a sliding convolution: one tap, at every pixel of the padded row.
PlanarConv as_loaded(PlanarConv conv, bool slides) {
  if (!slides) return conv;
  conv.x.output += (conv.x.taps - 1) * conv.x.dilation;
  conv.x.taps = 1;
  return conv;
}

GemmProblem problem_of(const Step& step, const PlanarConv& conv, bool slides) {
  const PlanarConv loaded = as_loaded(conv, slides);
  const int bytes = size_of(conv.dtype);
  const auto row_bytes =
      static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(conv.channels * bytes, kStepBytes, 128)));
  return {.groups = conv.groups,
          .rows = loaded.pixels(),
          .columns = conv.filters,
          .blocks = loaded.taps() * ceil_div(conv.channels * bytes, row_bytes),
          .row_bytes = row_bytes,
          .element_bytes = bytes,
          .keeps_totals = sums_in_parts(conv),
          .slid_taps = static_cast<int>(conv.x.taps / loaded.x.taps),
          .overhang = static_cast<int>(loaded.x.output - conv.x.output),
          .prepared_bytes = prepared_bytes(step)};
}

// The problem for all the sizes that share a kernel.
GemmProblem for_whole_bucket(GemmProblem problem, const PlanarConv& conv, const DeviceSpec& device) {
  const Bucket bucket = bucket_of_rows(conv, device);
  problem.least_rows = bucket.least;
  problem.rows = bucket.most;
  if (problem.overhang > 0) {
    // Sliding also computes rows in the padding, which matters if the image is narrow.
    const int64_t kept_for_each_dropped = conv.x.output < 2 * int64_t{problem.overhang}
                                              ? 1
                                              : (conv.x.output < 6 * int64_t{problem.overhang} ? 4 : 16);
    for (int64_t* rows : {&problem.least_rows, &problem.rows}) *rows += *rows / kept_for_each_dropped;
  }
  return problem;
}

TensorMap matrix_map(Address address, DType dtype, const Shape& extents, int64_t pitch, int row_bytes,
                     int box_rows) {
  return {address, dtype,    extents, {pitch * size_of(dtype)}, {row_bytes / size_of(dtype), box_rows},
          {1, 1},  row_bytes};
}

TensorMap patch_map(Address address, const PlanarConv& conv, int row_bytes, int pixels) {
  std::vector<PlanarConv::Axis> axes = {conv.x, conv.y};
  if (conv.has_depth()) axes.push_back(conv.z);
  TensorMap map{.address = address,
                .dtype = conv.dtype,
                .extents = {conv.groups * conv.channels},
                .byte_strides = {conv.pitch * size_of(conv.dtype)},
                .steps = {1},
                .swizzle_bytes = row_bytes,
                .im2col = TensorMap::Im2col{.channels = row_bytes / size_of(conv.dtype), .pixels = pixels}};
  for (const PlanarConv::Axis& axis : axes) {
    // Negative padding marks taps that became channels: the pixels that would overhang the row do not exist.
    map.extents.push_back(axis.input + std::min<int64_t>(axis.pad_after, 0));
    map.byte_strides.push_back(map.byte_strides.back() * axis.input);
    map.steps.push_back(axis.stride);
    map.im2col->lower.push_back(static_cast<int>(-axis.pad_before));
    map.im2col->upper.push_back(
        static_cast<int>(std::max<int64_t>(axis.pad_after, 0) - (axis.taps - 1) * axis.dilation));
  }
  map.extents.push_back(conv.images);
  map.steps.push_back(1);
  return map;
}

Tactic make_tactic(const Plan& plan, const Step& step, const DeviceSpec& device, const PlanarConv& conv,
                   const GemmTiling& tiling, bool dynamic) {
  const GemmProblem problem = problem_of(step, conv, tiling.slides);
  const PlanarConv loaded = as_loaded(conv, tiling.slides);
  const int lanes = lanes_of(conv, tiling.columns),
            block_channels = problem.row_bytes / problem.element_bytes;
  const int64_t padded_channels = round_up(conv.channels, block_channels),
                depth = problem.blocks * problem.slid_taps * block_channels;

  TacticWriter tactic(plan, step, dynamic);
  KernelWriter kernel(tactic, step.kind == StepKind::conv ? "conv" : "matmul");
  const BufferId weights = pack_filters(tactic, conv, padded_channels, depth, lanes);
  const Address input = tactic.address_of(input_of(tactic, conv, device));
  const int input_rows = tiling.rows + problem.overhang;
  const auto box_rows = static_cast<int>(std::min<int64_t>(input_rows, problem.rows));
  const std::string input_map = kernel.tensor_map(
      !conv.is_pointwise() ? patch_map(input, loaded, problem.row_bytes, box_rows)
                           : matrix_map(input, conv.dtype, {conv.groups * conv.channels, problem.rows},
                                        conv.pitch, problem.row_bytes, box_rows));
  const std::string weight_map = kernel.tensor_map(
      matrix_map(tactic.memory(weights).address, conv.dtype, {depth, conv.groups * packed_columns(conv)},
                 depth, problem.row_bytes, tiling.columns / tiling.multicast));
  const EpilogueCode epilogue = emit_planar_epilogue(step, conv.groups, lanes, kernel);

  const int64_t grid = tiling.grid(problem, device);
  const int cluster = tiling.split * tiling.multicast;
  Constants constants = planar_constants(loaded, kernel);
  set_depth_constants(constants, conv, kernel);
  constants.size("rows", problem.rows, kernel)
      .size("tiles", tiling.tiles(problem) / tiling.multicast, kernel);
  constants.size("tile_step", grid / cluster, kernel);
  constants.set("kWholeTiles", !dynamic && box_rows == input_rows);
  constants.set("kRepeatsRows", dynamic || problem.overhang > 0 ||
                                    problem.rows % (int64_t{tiling.rows} * tiling.multicast) != 0);
  const int sum_registers = tiling.accumulators() * (problem.keeps_totals ? 2 : 1);
  set_tile_constants(constants, conv, epilogue,
                     {.rows = tiling.rows,
                      .columns = tiling.columns,
                      .warp_columns = tiling.columns,
                      .accumulators = tiling.accumulators(),
                      .spare_registers = tiling.registers() - sum_registers - 36,
                      .block_bytes = problem.row_bytes * problem.slid_taps});
  constants.set("kBlockChannels", block_channels).set("kChannelBlocks", padded_channels / block_channels);
  constants.set("kLastSteps",
                ceil_div(((conv.channels - 1) % block_channels + 1) * problem.element_bytes, kStepBytes));
  constants.set("kRowBytes", problem.row_bytes).set("kStages", tiling.stages);
  constants.set("kWarpgroups", tiling.warpgroups)
      .set("kTakesTurns", tiling.takes_turns)
      .set("kShiftsRegisters", tiling.shifts_registers());
  constants.set("kSplit", tiling.split)
      .set("kMulticast", tiling.multicast)
      .set("kPreparesRows", tiling.prepares_rows)
      .set("kSlidTaps", problem.slid_taps)
      .set("kKeepsWeights", tiling.keeps_weights);
  const bool mixes_groups =
      !is_byte(conv.dtype) &&
      (conv.bundle > 1 || (conv.groups > 1 && conv.channels * problem.element_bytes % kStepBytes != 0));
  if (mixes_groups) set_input_extents(constants, conv, conv.pitch, kernel);
  const std::string plain = set_mixing_of_groups(constants, conv, mixes_groups, kernel);
  const auto partial_sums =
      set_pooling(constants, {problem.rows, tiling.rows, tiling.takes_turns ? 4 : 4 * tiling.warpgroups},
                  !mixes_groups && tiling.split == 1, kernel);
  kernel.launch(
      "gemm_warpgroups.cuh",
      constants.as_struct(wgmma_of_tiles(conv.dtype, conv.is_float8, tiling.columns)) + epilogue.definition,
      fmt::format("WarpgroupGemm<Config, {}, Epilogue>::run({}, {}, {}, {}, {});\n", storage_type(conv.dtype),
                  constants.instance(), input_map, weight_map, plain, epilogue.instance),
      {grid, tiling.threads(), tiling.resident, tiling.shared_bytes(problem), cluster});
  add_pooling(tactic, device, partial_sums);
  return tactic.finish();
}

}  // namespace

std::vector<Candidate> propose_warpgroup_gemm(const Plan& plan, const Step& step, const DeviceSpec& device,
                                              const Switches& switches, bool dynamic) {
  auto planar = for_tensor_cores(plan, step);
  if (device.capability != 90 || !planar) return {};
  // If a group is not whole steps, its last one also reads channels of the next, with weights of zero.
  const std::optional<PlanarConv> in_whole_steps = with_groups_bundled(*planar, kStepBytes);
  planar = in_whole_steps ? in_whole_steps : with_groups_bundled(*planar, 16);
  if (!planar || !fits_im2col(*planar)) return {};
  const PlanarConv widened = with_taps_as_channels(*planar);
  std::vector<GemmProblem> problems = {problem_of(step, widened, false)};
  if (can_slide(*planar) && switches.sliding) problems.push_back(problem_of(step, *planar, true));
  if (dynamic) {
    for (GemmProblem& problem : problems) problem = for_whole_bucket(problem, *planar, device);
  }
  std::vector<Candidate> candidates;
  for (const GemmTiling& tiling : tilings_for(problems, device, switches)) {
    const PlanarConv& conv = tiling.slides ? *planar : widened;
    candidates.push_back({"wgmma " + tiling.name(), [&plan, &step, device, conv, tiling, dynamic] {
                            return make_tactic(plan, step, device, conv, tiling, dynamic);
                          }});
  }
  return candidates;
}

}  // namespace outpace::cuda
