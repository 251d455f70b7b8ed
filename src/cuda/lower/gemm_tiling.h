#pragma once

#include <string>
#include <vector>

#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// An implicit GEMM, as far as its tiling depends on it.
struct GemmProblem {
  int64_t groups, rows, columns;  // columns of one group
  int64_t blocks;                 // of the reduction
  int row_bytes;                  // of one block
  int element_bytes;
  bool keeps_totals = false;  // in as many registers again as the accumulators
  int slid_taps = 1;          // that share one tile of input
  int overhang = 0;           // the further rows of input that they need
  int prepared_bytes = 0;     // that a row prologue makes for each row
  int64_t least_rows = 0;     // if not zero, one tiling must serve every count from here to `rows`
};

struct GemmTiling {
  int rows = 64, columns = 64;
  int warpgroups = 1;
  bool takes_turns = false;  // each warpgroup has a tile of its own, and multiplies while the other stores
  int resident = 1;          // blocks on one multiprocessor
  int split = 1;             // blocks of a cluster that share one tile's reduction
  int multicast = 1;         // blocks of a cluster that share one tile of weights
  int stages = 2;
  bool keeps_weights = false;  // in shared memory, for all of a block's tiles
  bool slides = false;         // it is for the problem with slid taps
  bool prepares_rows = false;  // by the rest of the producer's warpgroup

  std::string name() const;
  int accumulators() const { return rows / (takes_turns ? 1 : warpgroups) * columns / 128; }
  bool shifts_registers() const;  // from the producer's warpgroup to the consumers
  int threads() const { return warpgroups * 128 + (shifts_registers() || prepares_rows ? 128 : 32); }
  int registers() const;  // that a consumer may use
  int shared_bytes(const GemmProblem& problem) const;
  int64_t tiles(const GemmProblem& problem) const;
  int64_t grid(const GemmProblem& problem, const DeviceSpec& device) const;
};

// The tilings worth a trial, by estimated time, for any of the ways to pose one problem.
std::vector<GemmTiling> tilings_for(const std::vector<GemmProblem>& problems, const DeviceSpec& device,
                                    const Switches& switches);

}  // namespace outpace::cuda
