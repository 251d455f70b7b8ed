// The host side of kernels/implicit_gemm.cuh.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "cuda/lower/buckets.h"
#include "cuda/lower/families.h"
#include "cuda/lower/gemm_tiling.h"
#include "cuda/lower/planar.h"
#include "cuda/lower/split_operands.h"
#include "cuda/lower/wgmma.h"

namespace outpace::cuda {
namespace {

constexpr int64_t kMostOverhang = 32, kLargestBundle = 32;
// Tensor cores keep only about 14 bits of a sum of float8, so a longer one is made in parts.
constexpr int64_t kLongestFloat8Sum = 2048, kFloat8Part = 1024;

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

// Narrow groups are bundled until they fill the narrowest tile, and into multiples of `bytes`.
std::optional<PlanarConv> with_groups_bundled(const PlanarConv& conv, int bytes) {
  std::optional<PlanarConv> bundled;
  for (int64_t bundle = 1; bundle <= std::min(conv.groups, kLargestBundle); ++bundle) {
    if (conv.groups % bundle != 0) continue;
    if (bundle < conv.groups && bundle * conv.channels * size_of(conv.dtype) % bytes != 0) continue;
    bundled = conv;
    bundled->bundle = bundle;
    bundled->groups /= bundle;
    bundled->channels *= bundle;
    bundled->filters *= bundle;
    if (bundled->filters >= 32) break;
  }
  return bundled;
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

GemmProblem problem_of(const PlanarConv& conv, bool slides) {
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
          .keeps_totals = conv.is_float8 && conv.taps() * conv.channels > kLongestFloat8Sum,
          .slid_taps = static_cast<int>(conv.x.taps / loaded.x.taps),
          .overhang = static_cast<int>(loaded.x.output - conv.x.output)};
}

// The problem for all the sizes that share a kernel. Past a few dozen waves of tiles, all sizes do.
GemmProblem for_whole_bucket(GemmProblem problem, const PlanarConv& conv, const DeviceSpec& device) {
  constexpr int64_t kPlentyOfResults = 1 << 19;  // for one multiprocessor
  const Bucket bucket = fine_bucket(
      std::min(conv.pixels(), device.multiprocessors * kPlentyOfResults / (conv.groups * conv.filters)));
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

// The tensor cores ignore the low 13 bits of TF32, so weights are rounded beforehand.
void round_to_tf32(Tensor& tensor) {
  std::for_each_n(tensor.data<uint32_t>(), tensor.size(), [](uint32_t& bits) {
    if ((bits & 0x7F800000U) != 0x7F800000U) bits = (bits + 0x1000U) & ~0x1FFFU;
  });
}

DType weight_type(const PlanarConv& conv) {
  return is_byte(conv.dtype) && !conv.is_float8 ? DType::i8 : conv.dtype;
}

// The neighbouring results of one thread. Four threads' worth must divide the tile.
int lanes_of(const PlanarConv& conv, const GemmTiling& tiling) {
  const int widest = std::min(16 / size_of(conv.dtype) * (conv.pair_distance > 0 ? 2 : 1), 16);
  return widest > 8 && (tiling.columns % 64 != 0 || conv.filters % 64 != 0) ? 8 : widest;
}

// Where the kernel computes a filter of a group. A thread's lanes hold first halves and then their partners.
int64_t column_of(int64_t filter, const PlanarConv& conv, int64_t lanes) {
  const int64_t distance = conv.pair_distance, pairs = lanes / 2;
  if (distance == 0) return filter;
  const int64_t pair = filter / (2 * distance) * distance + filter % distance;
  return pair / pairs * lanes + filter / distance % 2 * pairs + pair % pairs;
}

// Rows of whole blocks, with the filters of each chunk in the order in which wgmma deals columns to threads.
Tensor packed_weights(const Tensor& weights, const PlanarConv& conv, int64_t padded_channels, int64_t lanes) {
  const int64_t bytes = size_of(conv.dtype), columns = round_up(conv.filters, 32), taps = conv.taps();
  const Tensor dense = weights.converted(weight_type(conv));
  Tensor packed = Tensor::zeros(weight_type(conv), {conv.groups * columns, taps * padded_channels});
  for (int64_t filter = 0; filter < conv.groups * conv.filters; ++filter) {
    const int64_t column = column_of(filter % conv.filters, conv, lanes), lane = column % lanes,
                  thread = column / lanes % 4;
    const int64_t row = filter / conv.filters * columns + column / (4 * lanes) * 4 * lanes + lane / 2 * 8 +
                        thread * 2 + lane % 2;
    const int64_t channels = conv.channels / conv.bundle,
                  first = column / (conv.filters / conv.bundle) * channels;
    for (int64_t tap = 0; tap < taps; ++tap) {
      std::memcpy(packed.bytes() + ((row * taps + tap) * padded_channels + first) * bytes,
                  dense.bytes() + (filter * taps + tap) * channels * bytes, channels * bytes);
    }
  }
  if (conv.dtype == DType::f32) round_to_tf32(packed);
  return packed;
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

// Spends spare registers on fetching ahead, first what differs by row, since that comes from further away.
void set_fetch_depths(Constants& constants, const GemmTiling& tiling, const EpilogueCode& epilogue, int lanes,
                      bool keeps_totals) {
  const int chunks = tiling.columns / (4 * lanes);
  const int cell_registers = epilogue.cell_registers * tiling.accumulators() / (chunks * lanes);
  const int spare = tiling.registers() - tiling.accumulators() * (keeps_totals ? 2 : 1) - 36;
  const int cells = std::clamp((spare - epilogue.column_registers) / std::max(cell_registers, 1), 0, chunks);
  const int columns =
      std::clamp((spare - cells * cell_registers) / std::max(epilogue.column_registers, 1), 0, chunks);
  constants.set("kEarlyCells", cells).set("kEarlyColumns", columns);
}

// Whether the tensor cores' sums run over channels of more than one group, which may hold NaN.
bool mixes_groups(const PlanarConv& conv) {
  if (is_byte(conv.dtype)) return false;
  return conv.bundle > 1 || (conv.groups > 1 && conv.channels * size_of(conv.dtype) % kStepBytes != 0);
}

Tactic make_tactic(const Plan& plan, const Step& step, const DeviceSpec& device, const PlanarConv& conv,
                   const GemmTiling& tiling, bool dynamic) {
  const GemmProblem problem = problem_of(conv, tiling.slides);
  const PlanarConv loaded = as_loaded(conv, tiling.slides);
  const int lanes = lanes_of(conv, tiling), block_channels = problem.row_bytes / problem.element_bytes;
  const int64_t padded_channels = round_up(conv.channels, block_channels),
                depth = problem.blocks * problem.slid_taps * block_channels;
  const int64_t packed_columns = round_up(conv.filters, 32);
  const bool im2col = conv.has_depth() || !conv.y.is_pointwise() || !conv.x.is_pointwise();

  TacticWriter tactic(plan, step, dynamic);
  KernelWriter kernel(tactic, step.kind == StepKind::conv ? "conv" : "matmul");
  const BufferId weights = tactic.packed(
      conv.weights,
      fmt::format("wgmma {} {} {} {} {}", conv.groups, conv.bundle, conv.channels, lanes, conv.pair_distance),
      weight_type(conv), [conv, padded_channels, lanes](const Tensor& elements) {
        return packed_weights(conv.is_split ? split_weights(elements) : elements, conv, padded_channels,
                              lanes);
      });
  const Address input =
      conv.is_split ? add_split_input(tactic, conv, device) : tactic.address_of(step.operands[0]);
  const std::string input_map =
      kernel.tensor_map(im2col ? patch_map(input, loaded, problem.row_bytes, tiling.rows + problem.overhang)
                               : matrix_map(input, conv.dtype, {conv.groups * conv.channels, problem.rows},
                                            conv.pitch, problem.row_bytes, tiling.rows));
  const std::string weight_map = kernel.tensor_map(
      matrix_map(tactic.memory(weights).address, conv.dtype, {depth, conv.groups * packed_columns}, depth,
                 problem.row_bytes, tiling.columns / tiling.multicast));
  const EpilogueCode epilogue = emit_planar_epilogue(step, conv.groups, lanes, kernel);

  const int64_t grid = tiling.grid(problem, device);
  const int cluster = tiling.split * tiling.multicast;
  Constants constants = planar_constants(loaded, kernel);
  set_depth_constants(constants, conv, kernel);
  constants.size("rows", problem.rows, kernel)
      .size("tiles", tiling.tiles(problem) / tiling.multicast, kernel);
  constants.size("tile_step", grid / cluster, kernel);
  constants.set("kWholeTiles", !dynamic && problem.rows % (int64_t{tiling.rows} * tiling.multicast) == 0);
  constants.set("kGroups", conv.groups).set("kColumns", conv.filters).set("kPackedColumns", packed_columns);
  constants.set("kChannels", conv.channels)
      .set("kBlockChannels", block_channels)
      .set("kChannelBlocks", padded_channels / block_channels);
  constants.set("kLastSteps",
                ceil_div(((conv.channels - 1) % block_channels + 1) * problem.element_bytes, kStepBytes));
  constants.set("kIm2col", im2col).set("kRowBytes", problem.row_bytes).set("kLanes", lanes);
  constants.set("kTileRows", tiling.rows).set("kTileColumns", tiling.columns).set("kStages", tiling.stages);
  constants.set("kWarpgroups", tiling.warpgroups)
      .set("kTakesTurns", tiling.takes_turns)
      .set("kShiftsRegisters", tiling.shifts_registers());
  constants.set("kSplit", tiling.split)
      .set("kMulticast", tiling.multicast)
      .set("kSlidTaps", problem.slid_taps)
      .set("kKeepsWeights", tiling.keeps_weights);
  constants.set("kRolls", dynamic && tiling.columns > 8 * lanes);
  set_fetch_depths(constants, tiling, epilogue, lanes, problem.keeps_totals);
  constants.set(
      "kBlocksInAPart",
      problem.keeps_totals ? std::max(kFloat8Part / problem.row_bytes / problem.slid_taps, int64_t{1}) : 0);
  constants.set("kMixesGroups", mixes_groups(conv));
  std::string plain = "{}";
  if (mixes_groups(conv)) {
    const View own_weights = tactic.packed_in_order(conv.weights, {0, 1, 2, 3, 4}, conv.dtype);
    plain = set_plain_sums(constants, conv, step.operands[0], own_weights, kernel);
  }
  kernel.launch(
      "implicit_gemm.cuh",
      constants.as_struct(wgmma_of_tiles(conv.dtype, conv.is_float8, tiling.columns)) + epilogue.definition,
      fmt::format("ImplicitGemm<Config, {}, Epilogue>::run({}, {}, {}, {}, {});\n", storage_type(conv.dtype),
                  constants.instance(), input_map, weight_map, plain, epilogue.instance),
      {grid, tiling.threads(), tiling.resident, tiling.shared_bytes(problem), cluster});
  return tactic.finish();
}

}  // namespace

std::vector<Candidate> propose_implicit_gemm(const Plan& plan, const Step& step, const DeviceSpec& device,
                                             const Switches& switches, bool dynamic) {
  auto planar = as_planar_conv(plan, step);
  if (planar && !suits_tensor_cores(plan, step)) planar = with_split_operands(plan, step, *planar);
  if (device.capability != 90 || !planar) return {};
  // If a group is not whole steps, its last one also reads channels of the next, with weights of zero.
  const std::optional<PlanarConv> in_whole_steps = with_groups_bundled(*planar, kStepBytes);
  planar = in_whole_steps ? in_whole_steps : with_groups_bundled(*planar, 16);
  if (!planar || !fits_im2col(*planar)) return {};
  const PlanarConv widened = with_taps_as_channels(*planar);
  std::vector<GemmProblem> problems = {problem_of(widened, false)};
  if (can_slide(*planar) && switches.sliding) problems.push_back(problem_of(*planar, true));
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
