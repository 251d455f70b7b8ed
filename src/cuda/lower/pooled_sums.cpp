#include "cuda/lower/pooled_sums.h"

#include "cuda/lower/region_kernels.h"
#include "plan/pooling.h"
#include "region/writer.h"

namespace outpace::cuda {
namespace {

// Few enough for the threads of a block to hold in registers.
constexpr int kPixelsInAPart = 128;
// The channels that one block adds up, which fill a sector of the cache.
constexpr int kStrip = 8;

// Which tiles touch an image depends on its size, so a dynamic kernel for that would serve few sizes.
bool makes_partial_sums(const TacticWriter& tactic) {
  return tactic.step().has_pooling() && !tactic.is_dynamic();
}

Pooling pooling_of(const Step& step) { return as_pooling(step.region, step.pooling).value(); }

bool tiles_span_images(const Pooling& pooling, const PoolingTiles& tiles) {
  return pooling.images > 1 && tiles.all_rows / pooling.images % tiles.rows != 0;
}

int64_t partial_rows(const Pooling& pooling, const PoolingTiles& tiles) {
  return (ceil_div(tiles.all_rows, tiles.rows) + pooling.images) * tiles.warps;
}

PartialSums make_partial_sums(TacticWriter& tactic, const Pooling& pooling, const PoolingTiles& tiles) {
  const int64_t row_length = pooling.moments * round_up(pooling.channels, kStrip);
  return {tactic.scratch(DType::f32, partial_rows(pooling, tiles) * row_length), tiles};
}

PartialSum partial_sum_at(const Pooling& pooling, const PartialSums& partials, int moment, const Index& image,
                          const Index& channel, const Index& part) {
  const auto [all_rows, rows, warps] = partials.tiles;
  const int64_t image_rows = all_rows / pooling.images;
  const Index first_tile = image * image_rows / rows, row = (first_tile + image) * warps + part;
  Guard guard;
  require_non_negative(guard, ((image + 1) * image_rows - 1) / rows - first_tile - part / warps);
  const Index strip = moment * ceil_div(pooling.channels, kStrip) + channel / kStrip;
  return {partials.buffer, (strip * partial_rows(pooling, partials.tiles) + row) * kStrip + channel % kStrip,
          guard};
}

// The map as a reduction over the pixels of each part of an image, which also stores their sums.
Region with_partial_sums(const Region& map, const Pooling& pooling, const PartialSums& partials,
                         DType stored) {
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
    const Index offset = partial_sum_at(pooling, partials, moment, loops[0], loops[2], loops[1]).offset;
    writer.store(writer.reduce(Op::add, moment == 0 ? term : writer.apply(Op::mul, term, term)),
                 partials.buffer, offset, {});
  }
  return writer.finish();
}

}  // namespace

std::optional<PartialSums> set_pooling(Constants& constants, const PoolingTiles& tiles, bool is_final,
                                       KernelWriter& kernel) {
  if (!is_final || !makes_partial_sums(kernel.tactic())) {
    constants.set("kMoments", 0);
    return std::nullopt;
  }
  const Pooling pooling = pooling_of(kernel.tactic().step());
  const PartialSums partials = make_partial_sums(kernel.tactic(), pooling, tiles);
  constants.set("kMoments", pooling.moments).set("kPoolingWarps", tiles.warps);
  constants.set("kImageRows", tiles.all_rows / pooling.images)
      .set("kTilesSpanImages", tiles_span_images(pooling, tiles));
  constants.set("kStrip", kStrip).set("kPartialRows", partial_rows(pooling, tiles));
  constants.member("f32*", "partials", kernel.pointer(partials.buffer));
  return partials;
}

void add_pooling(TacticWriter& tactic, const DeviceSpec& device, const std::optional<PartialSums>& partials) {
  const Step& step = tactic.step();
  if (!step.has_pooling()) return;
  if (!partials) return add_region(tactic, step.pooling, device);
  const Pooling pooling = pooling_of(step);
  const auto [all_rows, rows, warps] = partials->tiles;
  const int64_t most_tiles =
      ceil_div(all_rows / pooling.images, rows) + (tiles_span_images(pooling, partials->tiles) ? 1 : 0);
  add_region(tactic,
             over_partial_sums(step.pooling, pooling, most_tiles * warps,
                               std::bind_front(partial_sum_at, pooling, *partials)),
             device);
}

void add_map_and_pooling(TacticWriter& tactic, const Region& map, const DeviceSpec& device) {
  if (!makes_partial_sums(tactic)) {
    add_region(tactic, map, device);
    return add_pooling(tactic, device);
  }
  const Pooling pooling = pooling_of(tactic.step());
  const PartialSums partials = make_partial_sums(
      tactic, pooling, {pooling.images * round_up(pooling.pixels, kPixelsInAPart), kPixelsInAPart, 1});
  add_region(tactic,
             with_partial_sums(map, pooling, partials, tactic.memory(map.code[pooling.store].buffer).dtype),
             device);
  add_pooling(tactic, device, partials);
}

}  // namespace outpace::cuda
