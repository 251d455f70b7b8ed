#include "cuda/lower/pooled_sums.h"

#include "cuda/lower/region_kernels.h"
#include "region/writer.h"

namespace outpace::cuda {
namespace {

// Few enough for the threads of a block to hold in registers.
constexpr int kPixelsInAPart = 128;
// The channels that one block adds up, which fill a sector of the cache.
constexpr int kStrip = 8;

PartialSums make_partial_sums(TacticWriter& tactic, const Pooling& pooling, const PoolingTiles& tiles) {
  PartialSums partials{pooling, tiles};
  partials.buffer =
      tactic.scratch(DType::f32, partials.rows() * pooling.moments * round_up(pooling.channels, kStrip));
  return partials;
}

PartialSum partial_sum_at(const PartialSums& partials, int moment, const Index& image, const Index& channel,
                          const Index& part) {
  const auto [all_rows, rows, warps] = partials.tiles;
  const int64_t image_rows = partials.image_rows();
  const Index first_tile = image * image_rows / rows, row = (first_tile + image) * warps + part;
  Guard guard;
  require_non_negative(guard, ((image + 1) * image_rows - 1) / rows - first_tile - part / warps);
  const Index strip = moment * ceil_div(partials.pooling.channels, kStrip) + channel / kStrip;
  return {partials.buffer, (strip * partials.rows() + row) * kStrip + channel % kStrip, guard};
}

// The map as a reduction over the pixels of each part of an image, which also stores their sums.
Region with_partial_sums(const Region& map, const PartialSums& partials, DType stored) {
  const Pooling& pooling = partials.pooling;
  const Shape extents = {pooling.images, ceil_div(pooling.pixels, kPixelsInAPart), pooling.channels,
                         kPixelsInAPart};
  const std::vector<Index> loops = loop_variables(extents);
  const Index pixel = loops[1] * kPixelsInAPart + loops[3];
  std::vector<Index> coordinates = unflatten(pixel, {map.extents.begin() + 2, map.extents.end()});
  coordinates.insert(coordinates.begin(), {loops[0], loops[2]});
  Guard inside;
  require_within(inside, pixel, pooling.pixels);
  Region region = reindexed(map, extents, 1, coordinates);
  for (Instruction& each : region.code) {
    if (is_access(each)) each.guard.insert(each.guard.end(), inside.begin(), inside.end());
  }
  RegionWriter writer(extents, 1);
  const int value = writer.append(region, -1)[region.code[pooling.store].operands[0]];
  const int rounded = writer.apply(Op::cast, DType::f32, {writer.apply(Op::cast, stored, {value})});
  const int term = writer.choose(inside, rounded, writer.constant(DType::f32, 0));
  for (int moment = 0; moment < pooling.moments; ++moment) {
    const Index offset = partial_sum_at(partials, moment, loops[0], loops[2], loops[1]).offset;
    writer.store(writer.reduce(Op::add, moment == 0 ? term : writer.apply(Op::mul, term, term)),
                 partials.buffer, offset, {});
  }
  return writer.finish();
}

}  // namespace

// Which tiles touch an image depends on its size, so a dynamic kernel for that would serve few sizes.
std::optional<Pooling> pooling_by_parts(const TacticWriter& tactic) {
  return tactic.is_dynamic() ? std::nullopt : as_pooling(tactic.step().region, tactic.step().pooling);
}

std::optional<PartialSums> set_pooling(Constants& constants, const PoolingTiles& tiles, bool is_final,
                                       KernelWriter& kernel) {
  const std::optional<Pooling> pooling = is_final ? pooling_by_parts(kernel.tactic()) : std::nullopt;
  constants.set("kMoments", pooling ? pooling->moments : 0);
  if (!pooling) return std::nullopt;
  const PartialSums partials = make_partial_sums(kernel.tactic(), *pooling, tiles);
  constants.set("kPoolingWarps", tiles.warps).set("kImageRows", partials.image_rows());
  constants.set("kTilesSpanImages", partials.tiles_span_images());
  constants.set("kStrip", kStrip).set("kPartialRows", partials.rows());
  constants.member("f32*", "partials", kernel.pointer(partials.buffer));
  return partials;
}

void add_pooling(TacticWriter& tactic, const DeviceSpec& device, const std::optional<PartialSums>& partials) {
  const Step& step = tactic.step();
  if (!step.has_pooling()) return;
  if (!partials) return add_region(tactic, step.pooling, device);
  const int64_t most_tiles =
      ceil_div(partials->image_rows(), partials->tiles.rows) + (partials->tiles_span_images() ? 1 : 0);
  add_region(tactic,
             over_partial_sums(step.pooling, partials->pooling, most_tiles * partials->tiles.warps,
                               std::bind_front(partial_sum_at, *partials)),
             device);
}

void add_map_and_pooling(TacticWriter& tactic, const Region& map, const DeviceSpec& device) {
  const std::optional<Pooling> pooling = pooling_by_parts(tactic);
  if (!pooling) {
    add_region(tactic, map, device);
    return add_pooling(tactic, device);
  }
  const PartialSums partials = make_partial_sums(
      tactic, *pooling, {pooling->images * round_up(pooling->pixels, kPixelsInAPart), kPixelsInAPart, 1});
  add_region(tactic, with_partial_sums(map, partials, tactic.memory(map.code[pooling->store].buffer).dtype),
             device);
  add_pooling(tactic, device, partials);
}

}  // namespace outpace::cuda
