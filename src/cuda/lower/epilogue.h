#pragma once

#include <string>
#include <vector>

#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {

// An anchor's epilogue as the struct `Epilogue` of the hand-written kernels. They see the result as
// [group][row][column], and a thread finishes `lanes` neighbouring columns at a time.
struct EpilogueCode {
  std::string definition, instance;
  int column_registers, cell_registers;  // for one vector: of loads that rows share, and of the others
};

// `coordinates` gives the result's coordinates in the loops of `extents`: groups, rows and columns.
EpilogueCode emit_epilogue(const Region& epilogue, const Shape& extents,
                           const std::vector<Index>& coordinates, int lanes, KernelWriter& kernel);

}  // namespace outpace::cuda
