#pragma once

#include <string>
#include <vector>

#include "cuda/lower/buckets.h"
#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// An implicit GEMM by mma.sync, as far as its tiling depends on it.
struct WarpProblem {
  int64_t groups;
  Bucket rows;          // one tiling must serve all of these
  int64_t columns;      // of one group
  int64_t depth_bytes;  // of the reduction
  int element_bytes;
  bool keeps_totals = false;  // in as many registers again as the accumulators
  bool through_registers = false;
  int prepared_bytes = 0;  // that a row prologue makes for each row
  int cell_registers = 4,
      column_registers = 0;  // that hold a vector of input on that way, and what its rows share
};

struct WarpTiling {
  int warps_down, warps_across, warp_rows, warp_columns;
  int row_bytes = 64;  // of the reduction, in one stage
  int stages = 2;
  int resident = 1;        // blocks on one multiprocessor
  int split = 1;           // blocks that share one tile's reduction
  int prepared_bytes = 0;  // the problem's

  std::string name() const;
  int rows() const { return warps_down * warp_rows; }
  int columns() const { return warps_across * warp_columns; }
  int warps() const { return warps_down * warps_across; }
  int accumulators() const { return warp_rows * warp_columns / 32; }
  int shared_bytes() const { return stages * (rows() + columns()) * row_bytes + rows() * prepared_bytes; }
  int registers() const;                                 // that a thread may use
  int loop_registers(const WarpProblem& problem) const;  // that its main loop needs
  int64_t tiles(const WarpProblem& problem, int64_t row_count) const;
};

// The tilings worth a trial, by estimated time.
std::vector<WarpTiling> warp_tilings_for(const WarpProblem& problem, const DeviceSpec& device,
                                         const Switches& switches);

}  // namespace outpace::cuda
