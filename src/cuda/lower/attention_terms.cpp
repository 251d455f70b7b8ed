#include "cuda/lower/attention_terms.h"

#include "base/error.h"
#include "cuda/lower/emitter.h"
#include "cuda/lower/epilogue.h"
#include "cuda/lower/region_kernels.h"
#include "region/loops.h"
#include "region/writer.h"

namespace outpace::cuda {

PrologueCode emit_bias(const Step& step, int tile_keys, int lanes, size_t first_parameter,
                       KernelWriter& kernel) {
  constexpr int kTiles = 2;
  const Shape& shape = step.prologue.extents;
  const Shape extents = {shape[0] * shape[1], shape[2], ceil_div(shape[3], tile_keys), tile_keys};
  const std::vector<Index> loops = loop_variables(extents);
  Region region =
      reindexed(step.prologue, extents, 0,
                {loops[0] / shape[1], loops[0] % shape[1], loops[1], loops[kTiles] * tile_keys + loops[3]});
  const int bias = region.code.back().operands[0];
  region.code.pop_back();
  Emitter emitter(with_lanes(region, 3, lanes), kernel);
  const std::vector<bool> by_tile = varies_along(region, kTiles, kTiles + 1);
  // What all tiles share is held, if it takes only a register for two scores.
  const auto is_shared = [&](int load) { return !by_tile[load]; };
  const bool holds = 2 * emitter.registers(is_shared) <= lanes;
  const auto is_held = [&](int load) { return holds && is_shared(load); };
  std::string code =
      "struct Prologue {\n" + emitter.index_type() + "struct Fixed { " + emitter.members(is_held) + "};\n";
  code += "DEVICE void fetch(Fixed& fixed, Index i0, Index i1, Index i3) const {\n" +
          emitter.fetch(is_held, "fixed") + "}\n";
  code +=
      "DEVICE void compute(f32* bias, const Fixed& fixed, Index i0, Index i1, Index i2, Index i3) const {\n";
  code += emitter.compute({bias}, always);
  code += fmt::format("{} bias[l] = {};\n}}\n", emitter.for_lanes(), emitter.value(bias));
  const std::string arguments = add_parameters_as_members(code, kernel, first_parameter);
  return {code + "};\n", "Prologue{" + arguments + "}"};
}

BufferId add_peaks(TacticWriter& tactic, const DeviceSpec& device) {
  constexpr int64_t kPeaks = 128;
  const Step& step = tactic.step();
  std::vector<View> operands(step.operands.begin(), step.operands.begin() + 3);
  int64_t rows = 1, width = 1;
  for (View& view : operands) {
    for (const int axis : {0, 1}) view.shape[axis] = view.strides[axis] == 0 ? 1 : view.shape[axis];
    rows = std::max(rows, element_count(view.shape) / view.shape[3]);
    width = std::max(width, view.shape[3]);
  }
  const Shape extents = {kPeaks, ceil_div(rows, kPeaks), width};
  const std::vector<Index> loops = loop_variables(extents);
  const Index row = loops[1] * kPeaks + loops[0];
  RegionWriter writer(extents, 2);
  const std::optional<View> length = std::get<Attention>(step.attributes).extras_among(step.operands).length;
  int peak = writer.constant(DType::f32, 0);
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    const View& view = operands[operand];
    const Shape outer(view.shape.begin(), view.shape.end() - 1);
    std::vector<Index> at = unflatten(row, outer);
    at.push_back(loops[2]);
    Guard inside;
    require_within(inside, row, element_count(outer));
    require_within(inside, loops[2], view.shape[3]);
    if (length && operand > 0)
      require_non_negative(
          inside, writer.clamp(writer.load(DType::i32, length->buffer, length->offset, {}), outer[2] + 1) -
                      at[2] - 1);
    const int x = writer.load(DType::f32, view.buffer, view.offset_at(at), inside);
    // Of the values, it matters only whether they are finite.
    peak = writer.apply(Op::max, peak,
                        operand == 2 ? writer.apply(Op::sub, x, x) : writer.apply(Op::abs, DType::f32, {x}));
  }
  const BufferId peaks = tactic.scratch(DType::f32, kPeaks);
  writer.store(writer.reduce(Op::max, peak), peaks, loops[0], {});
  add_region(tactic, with_simplified_loops(writer.finish()),
             {.team = 512, .threads = 512, .releases_late = true}, device);
  return peaks;
}

}  // namespace outpace::cuda
