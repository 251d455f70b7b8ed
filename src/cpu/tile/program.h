#pragma once

#include <vector>

#include "cpu/tile/tile.h"
#include "cpu/tile/tiling.h"
#include "plan/plan.h"

namespace outpace::cpu {

// Operations that run once for a block of parallel points or, as a sweep, once for each tile of its
// reduced points.
struct Stage {
  bool is_sweep = false;
  std::vector<Operation> operations;
};

// A Region as the interpreter runs it.
struct TileProgram {
  Tiling tiling;
  std::vector<Operation> prologue;  // computes what all tiles share, for the largest tile
  std::vector<Stage> stages;
  std::vector<int64_t> homes;  // of the registers, after the table of pointers to their values
  int64_t workspace_bytes = 0;

  // Blocks are independent of each other.
  int64_t blocks() const {
    return tiling.row_tiles() * (tiling.reduces_columns() ? 1 : tiling.column_tiles());
  }

  // The runs of blocks that the region's limits do not rule out, each as its first and last.
  std::vector<Index::Span> needed_blocks(const Shape& bounds) const;

  // Runs the blocks [begin, end). The workspace is aligned to 64 bytes.
  void run(std::byte* const* buffers, std::byte* workspace, int64_t begin, int64_t end) const;
};

TileProgram compile_region(const Region& region, const std::vector<Buffer>& buffers);

// Sets `homes` and `workspace_bytes`, letting registers that are not live together share memory.
void assign_homes(TileProgram& program, const std::vector<int64_t>& register_bytes);

}  // namespace outpace::cpu
