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

// `coordinates` gives the result's coordinates in the loops of `extents`: groups, rows and columns. An
// epilogue that is in pairs finishes `lanes` pairs: their first halves, and then their second halves. If the
// step has a row prologue, the kernel calls prepare() for each row, and hands that `Row` to finish().
EpilogueCode emit_epilogue(const Region& epilogue, const Shape& extents,
                           const std::vector<Index>& coordinates, int lanes, KernelWriter& kernel);

int prepared_bytes(const Step& step);  // the size of that `Row`

// The epilogue and any pooling as launches of their own, after those that have written the anchor's result.
void add_epilogue_apart(TacticWriter& tactic, BufferId result, const Index& offset, const DeviceSpec& device);
void add_epilogue_apart(TacticWriter& tactic, const View& result, const DeviceSpec& device);

// Generated code names the kernel's parameters, so a struct that holds it needs a member of each name.
// Returns the list that initializes them.
std::string add_parameters_as_members(std::string& code, const KernelWriter& kernel, size_t first);

}  // namespace outpace::cuda
