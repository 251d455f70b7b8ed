#include "cuda/lower/gemm_operands.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "cuda/lower/split_operands.h"

namespace outpace::cuda {
namespace {

constexpr int64_t kLargestBundle = 32;
constexpr int kLongestFloat8Sum = 2048, kFloat8Part = 1024;

// The tensor cores ignore the low 13 bits of TF32, so weights are rounded beforehand.
void round_to_tf32(Tensor& tensor) {
  std::for_each_n(tensor.data<uint32_t>(), tensor.size(), [](uint32_t& bits) {
    if ((bits & 0x7F800000U) != 0x7F800000U) bits = (bits + 0x1000U) & ~0x1FFFU;
  });
}

DType weight_type(const PlanarConv& conv) {
  return is_byte(conv.dtype) && !conv.is_float8 ? DType::i8 : conv.dtype;
}

// Where the kernel computes a filter of a group. A thread's lanes hold first halves and then their partners.
int64_t column_of(int64_t filter, const PlanarConv& conv, int64_t lanes) {
  const int64_t distance = conv.pair_distance, pairs = lanes / 2;
  if (distance == 0) return filter;
  const int64_t pair = filter / (2 * distance) * distance + filter % distance;
  return pair / pairs * lanes + filter / distance % 2 * pairs + pair % pairs;
}

// The filters of each chunk stand in the order in which tensor cores deal columns to threads.
Tensor packed_weights(const Tensor& weights, const PlanarConv& conv, int64_t padded_channels, int64_t depth,
                      int64_t lanes) {
  const int64_t bytes = size_of(conv.dtype), columns = packed_columns(conv), taps = conv.taps();
  const Tensor dense = weights.converted(weight_type(conv));
  Tensor packed = Tensor::zeros(weight_type(conv), {conv.groups * columns, depth});
  for (int64_t filter = 0; filter < conv.groups * conv.filters; ++filter) {
    const int64_t column = column_of(filter % conv.filters, conv, lanes), lane = column % lanes,
                  thread = column / lanes % 4;
    const int64_t row = filter / conv.filters * columns + column / (4 * lanes) * 4 * lanes + lane / 2 * 8 +
                        thread * 2 + lane % 2;
    const int64_t channels = conv.channels / conv.bundle,
                  first = column / (conv.filters / conv.bundle) * channels;
    for (int64_t tap = 0; tap < taps; ++tap) {
      std::memcpy(packed.bytes() + (row * depth + tap * padded_channels + first) * bytes,
                  dense.bytes() + (filter * taps + tap) * channels * bytes, channels * bytes);
    }
  }
  if (conv.dtype == DType::f32) round_to_tf32(packed);
  return packed;
}

}  // namespace

std::optional<PlanarConv> for_tensor_cores(const Plan& plan, const Step& step) {
  const std::optional<PlanarConv> planar = as_planar_conv(plan, step);
  return planar && !suits_tensor_cores(plan, step) ? with_split_operands(plan, step, *planar) : planar;
}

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

bool sums_in_parts(const PlanarConv& conv) {
  return conv.is_float8 && conv.taps() * conv.channels > kLongestFloat8Sum;
}

Bucket bucket_of_rows(const PlanarConv& conv, const DeviceSpec& device) {
  constexpr int64_t kPlentyOfResults = 1 << 19;  // for one multiprocessor
  return fine_bucket(
      std::min(conv.pixels(), device.multiprocessors * kPlentyOfResults / (conv.groups * conv.filters)));
}

int lanes_of(const PlanarConv& conv, int warp_columns) {
  const int widest = std::min(16 / size_of(conv.dtype) * (conv.pair_distance > 0 ? 2 : 1), 16);
  return widest > 8 && (warp_columns % 64 != 0 || conv.filters % 64 != 0) ? 8 : widest;
}

BufferId pack_filters(TacticWriter& tactic, const PlanarConv& conv, int64_t padded_channels, int64_t depth,
                      int lanes) {
  const std::string form = fmt::format("filters {} {} {} {} {} {} {}", conv.groups, conv.bundle,
                                       conv.channels, padded_channels, depth, lanes, conv.pair_distance);
  return tactic.packed(conv.weights, form, weight_type(conv), [=](const Tensor& elements) {
    return packed_weights(conv.is_split ? split_weights(elements) : elements, conv, padded_channels, depth,
                          lanes);
  });
}

View input_of(TacticWriter& tactic, const PlanarConv& conv, const DeviceSpec& device) {
  return conv.is_split ? View{add_split_input(tactic, conv, device)} : tactic.step().operands[0];
}

void set_tile_constants(Constants& constants, const PlanarConv& conv, const EpilogueCode& epilogue,
                        const GemmTile& tile) {
  const int lanes = lanes_of(conv, tile.warp_columns), chunks = tile.warp_columns / (4 * lanes);
  constants.set("kGroups", conv.groups)
      .set("kColumns", conv.filters)
      .set("kPackedColumns", packed_columns(conv));
  constants.set("kChannels", conv.channels).set("kIm2col", !conv.is_pointwise()).set("kLanes", lanes);
  constants.set("kTileRows", tile.rows).set("kTileColumns", tile.columns);
  constants.set("kBlocksInAPart", sums_in_parts(conv) ? std::max(kFloat8Part / tile.block_bytes, 1) : 0);
  // What differs by row is fetched ahead first, since that comes from further away.
  const int cell_registers = epilogue.cell_registers * tile.accumulators / (chunks * lanes);
  const int cells =
      std::clamp((tile.spare_registers - epilogue.column_registers) / std::max(cell_registers, 1), 0, chunks);
  const int columns = std::clamp(
      (tile.spare_registers - cells * cell_registers) / std::max(epilogue.column_registers, 1), 0, chunks);
  constants.set("kEarlyCells", cells).set("kEarlyColumns", columns);
}

std::string set_mixing_of_groups(Constants& constants, const PlanarConv& conv, bool mixes,
                                 KernelWriter& kernel) {
  constants.set("kMixesGroups", mixes);
  if (!mixes) return "{}";
  const View own_weights = kernel.tactic().packed_in_order(conv.weights, {0, 1, 2, 3, 4}, conv.dtype);
  return set_plain_sums(constants, conv, kernel.tactic().step().operands[0], own_weights, kernel);
}

}  // namespace outpace::cuda
