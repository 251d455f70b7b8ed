#pragma once

#include <optional>

#include "cuda/lower/tactic_writer.h"
#include "plan/pooling.h"

// Carrying out a step's pooling, as in plan/pooling.h. The kernel that stores the result leaves partial sums,
// if it can, and a small one adds them up.
namespace outpace::cuda {

// How a kernel divides the rows of the result, among which it may count some that it drops.
struct PoolingTiles {
  int64_t all_rows;
  int rows, warps;  // of a tile; each warp down it writes sums of its own
};

// Scratch memory with a row for each warp of each pair of a tile and an image, numbered by their sum.
struct PartialSums {
  Pooling pooling;
  PoolingTiles tiles;
  BufferId buffer = -1;

  int64_t rows() const { return (ceil_div(tiles.all_rows, tiles.rows) + pooling.images) * tiles.warps; }
  int64_t image_rows() const { return tiles.all_rows / pooling.images; }
  bool tiles_span_images() const { return pooling.images > 1 && image_rows() % tiles.rows != 0; }
};

// The step's pooling, if it has one for which this tactic may make partial sums.
std::optional<Pooling> pooling_by_parts(const TacticWriter& tactic);

// Sets what kernels/pooled_sums.cuh needs. `is_final` says whether each warp has all of its results at once,
// and for good. Otherwise the kernel makes no sums.
std::optional<PartialSums> set_pooling(Constants& constants, const PoolingTiles& tiles, bool is_final,
                                       KernelWriter& kernel);

// The launches that finish the step's pooling, if it has one. Without partial sums they read the stored
// result.
void add_pooling(TacticWriter& tactic, const DeviceSpec& device,
                 const std::optional<PartialSums>& partials = std::nullopt);

// Both, where the step's epilogue has become `map`, which has the same instructions.
void add_map_and_pooling(TacticWriter& tactic, const Region& map, const DeviceSpec& device);

}  // namespace outpace::cuda
