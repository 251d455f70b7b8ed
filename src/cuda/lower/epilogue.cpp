#include "cuda/lower/epilogue.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "cuda/lower/emitter.h"
#include "cuda/lower/pooled_sums.h"
#include "cuda/lower/region_kernels.h"

namespace outpace::cuda {
namespace {

// One thread takes a row. It has few registers, which limit the loads that are under way together. What it
// stores also goes to `row`, in place of the epilogue's loads.
std::string emit_row_prologue(const Region& prologue, Emitter& epilogue, KernelWriter& kernel) {
  Region region = with_lanes(prologue, -1, 1);
  region.reduced = 2;
  Emitter emitter(std::move(region), kernel);
  std::string code = "DEVICE void prepare(Row* row, Index i0) const {\n", additions;
  std::vector<int> terms;
  for (const int sum : emitter.instructions_of(Code::reduce)) {
    terms.push_back(emitter.region().code[sum].operands[0]);
    code += fmt::format("f32 {} = 0;\n", emitter.value(sum));
    additions += fmt::format("{} += {};\n", emitter.value(sum), emitter.value(terms.back()));
  }
  code += fmt::format("_Pragma(\"unroll 12\") for (Index i1 = 0; i1 < {}; ++i1) {{\n{}{}}}\n",
                      prologue.reduced_size(), emitter.compute(terms, always), additions);
  code += emitter.compute(emitter.instructions_of(Code::store), always);
  const std::vector<Instruction>& instructions = emitter.region().code;
  for (const int load : epilogue.instructions_of(Code::load)) {
    const auto store =
        std::ranges::find(instructions, epilogue.region().code[load].buffer, &Instruction::buffer);
    if (store != instructions.end())
      code += epilogue.forward(load, "(*row)", emitter.value(store->operands[0]));
  }
  return code + "}\n";
}

// finish() adds a thread's lanes to `sums`. The kernel adds up those of a run, for store_sums(). It gets
// the lanes of a pooling in `pooled`, if it asks for them.
std::string emit_finish(Emitter& emitter, const TacticWriter& tactic, const std::string& results) {
  std::vector<int> targets;
  std::string types, additions, stores;
  int sums = 0;
  for (const int id : emitter.instructions_of(Code::store)) {
    const Instruction& store = emitter.region().code[id];
    targets.push_back(sums_runs(store) ? store.operands[0] : id);
    if (!sums_runs(store)) continue;
    additions +=
        fmt::format("{} sums[{}] += {};\n", emitter.for_lanes(), sums, emitter.value(targets.back()));
    stores += fmt::format("{} = sums[{}];\n", emitter.element_of(id), sums++);
  }
  if (const auto pooling = pooling_by_parts(tactic)) {
    const Instruction& store = emitter.region().code[pooling->store];
    types = fmt::format("using Pooled = {};\n", storage_type(tactic.memory(store.buffer).dtype));
    additions += fmt::format("if (pooled != nullptr) {{ {} pooled[l] = {}; }}\n", emitter.for_lanes(),
                             emitter.value(store.operands[0]));
  }
  const std::string code = fmt::format(
      "{}static constexpr int kSums = {};\nDEVICE void finish(const {}, const Columns& columns, const Cells& "
      "cells, Index i0, Index i1, Index i2, f32* sums = nullptr, const Row* row = nullptr, f32* pooled = "
      "nullptr) const {{\n{}{}}}\n",
      types, sums, results, emitter.compute(targets, always), additions);
  return sums == 0 ? code
                   : code + "DEVICE void store_sums(const f32* sums, Index i1, Index i2) const {\n" + stores +
                         "}\n";
}

}  // namespace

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
  const Step& step = kernel.tactic().step();
  Emitter emitter(with_lanes(reindexed(epilogue, extents, 0, coordinates), 2, lanes), kernel);
  const std::vector<bool> by_row = varies_along(emitter.region(), 1, 2);
  const auto is_prepared = [&](int load) {
    return std::ranges::count(step.row_prologue.code, emitter.region().code[load].buffer,
                              &Instruction::buffer) > 0;
  };
  const auto is_cell = [&](int load) { return by_row[load] && !is_prepared(load); };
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
  code += fmt::format("struct Row {{ {}}};\n", emitter.members(is_prepared));
  if (step.has_row_prologue()) code += emit_row_prologue(step.row_prologue, emitter, kernel);
  code += emit_finish(emitter, kernel.tactic(),
                      fmt::format("{} (&result)[{}]", step.input_bytes ? "i32" : "f32",
                                  distance_of_pairs(epilogue) > 0 ? 2 * lanes : lanes));

  const std::string arguments = add_parameters_as_members(code, kernel, first_parameter);
  return {code + "};\n", "Epilogue{" + arguments + "}", emitter.registers(is_column),
          emitter.registers(is_cell)};
}

int prepared_bytes(const Step& step) {
  const auto stores = std::ranges::count(step.row_prologue.code, Code::store, &Instruction::code);
  return static_cast<int>(stores) * size_of(DType::f32);
}

void add_epilogue_apart(TacticWriter& tactic, BufferId result, const Index& offset,
                        const DeviceSpec& device) {
  const Step& step = tactic.step();
  if (step.has_row_prologue()) add_region(tactic, step.row_prologue, device);
  add_map_and_pooling(tactic, reading_result_from(step.region, result, offset), device);
}

void add_epilogue_apart(TacticWriter& tactic, const View& result, const DeviceSpec& device) {
  add_epilogue_apart(tactic, result.buffer, result.offset_at(loop_variables(result.shape)), device);
}

}  // namespace outpace::cuda
