#include "cuda/lower/epilogue.h"

#include <span>

#include "base/error.h"
#include "cuda/lower/emitter.h"

namespace outpace::cuda {

std::string add_parameters_as_members(std::string& code, const KernelWriter& kernel, size_t first) {
  std::string arguments;
  for (const auto& [type, name] : std::span(kernel.parameters()).subspan(first)) {
    code += fmt::format("{} {};\n", type, name);
    arguments += name + ", ";
  }
  return arguments;
}

EpilogueCode emit_epilogue(const Region& epilogue, const Shape& extents,
                           const std::vector<Index>& coordinates, int lanes, KernelWriter& kernel) {
  Emitter emitter(with_lanes(reindexed(epilogue, extents, 0, coordinates), 2, lanes), kernel);
  const std::vector<bool> by_row = varies_along(emitter.region(), 1, 2);
  const auto is_cell = [&](int load) -> bool { return by_row[load]; };
  const auto is_column = [&](int load) { return !by_row[load]; };

  const size_t first_parameter = kernel.parameters().size();
  for (const Instruction& instruction : emitter.region().code) {
    if (instruction.buffer >= 0) kernel.pointer(instruction.buffer);
  }
  std::string code = emitter.index_type() + "struct Epilogue {\n";
  code += fmt::format("struct Columns {{ {}}};\nstruct Cells {{ {}}};\n", emitter.members(is_column),
                      emitter.members(is_cell));
  code += "DEVICE void fetch(Columns& columns, Index i0, Index i2) const {\n" +
          emitter.fetch(is_column, "columns") + "}\n";
  code += "DEVICE void fetch(Cells& cells, Index i0, Index i1, Index i2) const {\n" +
          emitter.fetch(is_cell, "cells") + "}\n";
  code += fmt::format(
      "DEVICE void finish(const {} (&result)[{}], const Columns& columns, const Cells& cells, Index i0, "
      "Index i1, Index i2) const {{\n{}}}\n",
      kernel.tactic().step().input_bytes ? "i32" : "f32", distance_of_pairs(epilogue) > 0 ? 2 * lanes : lanes,
      emitter.compute(emitter.instructions_of(Code::store), [](int) { return true; }));

  const std::string arguments = add_parameters_as_members(code, kernel, first_parameter);
  return {code + "};\n", "Epilogue{" + arguments + "}", emitter.registers(is_column),
          emitter.registers(is_cell)};
}

}  // namespace outpace::cuda
