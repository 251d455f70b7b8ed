#include "cuda/lower/gemm_prologue.h"

#include "base/error.h"
#include "cuda/lower/addresses.h"
#include "cuda/lower/emitter.h"
#include "cuda/lower/region_kernels.h"
#include "plan/strides.h"

namespace outpace::cuda {

EpilogueCode emit_input_prologue(const Step& step, KernelWriter& kernel, size_t first_parameter) {
  Shape pixels = step.prologue.extents;
  pixels.erase(pixels.begin() + 1);
  const Shape extents = {element_count(pixels), step.prologue.extents[1]};
  const std::vector<Index> loops = loop_variables(extents);
  std::vector<Index> coordinates = unflatten(loops[0], pixels);
  coordinates.insert(coordinates.begin() + 1, loops[1]);
  Region region = reindexed(step.prologue, extents, 0, coordinates);
  const int input = region.code.back().operands[0];
  region.code.pop_back();

  Emitter emitter(with_lanes(region, 1, 16 / size_of(dtype_of(kernel.tactic().plan(), step.operands[0]))),
                  kernel);
  const std::vector<bool> by_pixel = varies_along(emitter.region(), 0, 1);
  const auto is_cell = [&](int load) -> bool { return by_pixel[load]; };
  const auto is_column = [&](int load) { return !by_pixel[load]; };
  std::string code = "struct Prologue {\n" + emitter.index_type();
  code += fmt::format("struct Columns {{ {}}};\nstruct Cells {{ {}}};\n", emitter.members(is_column),
                      emitter.members(is_cell));
  code +=
      "DEVICE void fetch(Columns& columns, Index i1) const {\n" + emitter.fetch(is_column, "columns") + "}\n";
  code += "DEVICE void fetch(Cells& cells, Index i0, Index i1) const {\n" + emitter.fetch(is_cell, "cells") +
          "}\n";
  code +=
      "DEVICE void compute(f32* input, const Columns& columns, const Cells& cells, Index i0, Index i1) const "
      "{\n";
  code += emitter.compute({input}, always);
  code += fmt::format("{} input[l] = {};\n}}\n", emitter.for_lanes(), emitter.value(input));
  const std::string arguments = add_parameters_as_members(code, kernel, first_parameter);
  return {code + "};\n", "Prologue{" + arguments + "}", emitter.registers(is_column),
          emitter.registers(is_cell)};
}

Candidate with_prologue_apart(const Plan& plan, const Step& step, const DeviceSpec& device, bool dynamic,
                              std::shared_ptr<const Step> plain, Candidate candidate) {
  candidate.name += ", prologue apart";
  // `make` refers to `plain`, so that is kept with it.
  candidate.make = [&plan, &step, device, dynamic, plain = std::move(plain), make = candidate.make] {
    TacticWriter writer(plan, step, dynamic);
    add_region(writer,
               reindexed(step.prologue, step.prologue.extents, 0, loop_variables(step.prologue.extents)),
               device);
    Tactic tactic = make();
    const std::vector<Launch> first = writer.finish().launches;
    tactic.launches.insert(tactic.launches.begin(), first.begin(), first.end());
    const BufferId input = step.operands[0].buffer;
    const auto scratch = static_cast<int>(tactic.scratch_bytes.size());
    tactic.scratch_bytes.push_back(plan.buffers[input].byte_size());
    for_each_address(tactic, [&](Address& address) {
      if (address.base == Address::Base::buffer && address.index == input)
        address = {Address::Base::scratch, scratch, address.byte_offset};
    });
    return tactic;
  };
  return candidate;
}

}  // namespace outpace::cuda
