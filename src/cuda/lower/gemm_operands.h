#pragma once

#include <optional>
#include <string>

#include "cuda/lower/buckets.h"
#include "cuda/lower/planar.h"

// What the two implicit GEMMs, by warpgroups and by warps, have in common on the host.
namespace outpace::cuda {

// Nothing unless tensor cores can multiply the step's operands, if need be after splitting them.
std::optional<PlanarConv> for_tensor_cores(const Plan& plan, const Step& step);

// Narrow groups are bundled until they fill the narrowest tile, and into multiples of `bytes`.
std::optional<PlanarConv> with_groups_bundled(const PlanarConv& conv, int bytes);

// Tensor cores keep only about 14 bits of a sum of float8, so a longer one is made in parts.
bool sums_in_parts(const PlanarConv& conv);

// The counts of rows that share a dynamic kernel. Past a few dozen waves of tiles, all do.
Bucket bucket_of_rows(const PlanarConv& conv, const DeviceSpec& device);

// The neighbouring results of one thread. Four threads' worth must divide a warp's columns.
int lanes_of(const PlanarConv& conv, int warp_columns);

inline int64_t packed_columns(const PlanarConv& conv) { return round_up(conv.filters, 32); }  // of a group

// A row of `depth` elements for each filter, in which a tap takes `padded_channels`.
BufferId pack_filters(TacticWriter& tactic, const PlanarConv& conv, int64_t padded_channels, int64_t depth,
                      int lanes);

// The step's input, or where a launch that this adds has split it.
View input_of(TacticWriter& tactic, const PlanarConv& conv, const DeviceSpec& device);

struct GemmTile {
  int rows, columns, warp_columns;
  int accumulators, spare_registers;  // of a thread; the epilogue may fetch ahead into the spare ones
  int block_bytes;                    // of the reduction, in one stage
};

// These two set what kernels/gemm_epilogue.cuh needs. The second returns the operands of its plain sums.
void set_tile_constants(Constants& constants, const PlanarConv& conv, const EpilogueCode& epilogue,
                        const GemmTile& tile);
std::string set_mixing_of_groups(Constants& constants, const PlanarConv& conv, bool mixes,
                                 KernelWriter& kernel);

}  // namespace outpace::cuda
