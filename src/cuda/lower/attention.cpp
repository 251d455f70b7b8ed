// The host side of kernels/attention.cuh.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/lower/attention_terms.h"
#include "cuda/lower/attention_tiling.h"
#include "cuda/lower/epilogue.h"
#include "cuda/lower/families.h"
#include "cuda/lower/wgmma.h"
#include "plan/strides.h"

namespace outpace::cuda {
namespace {

// A thread's neighbours in a bias or mask are one load if they are aligned, which may change with the shape.
int lanes_of(const View& view, bool dynamic) {
  bool paired = !dynamic && view.strides[3] == 1 && view.shape[3] % 2 == 0 && view.offset % 2 == 0;
  for (int axis = 0; axis < 3; ++axis) paired &= view.shape[axis] == 1 || view.strides[axis] % 2 == 0;
  return paired ? 2 : 1;
}

// A constant may have any strides, so it is packed into aligned rows.
View in_aligned_rows(TacticWriter& tactic, const View& operand) {
  const Plan& plan = tactic.plan();
  if (!is_constant(plan, operand)) return operand;
  const DType dtype = dtype_of(plan, operand);
  View view = layout_in_order(operand.shape, order_for(Need::rows, 4), 16 / size_of(dtype));
  view.buffer = tactic.packed(operand, "aligned rows", dtype, [view](const Tensor& dense) {
    Tensor packed = Tensor::zeros(dense.dtype(), {elements_spanned(view)});
    for (int64_t i = 0; i < dense.size(); ++i)
      packed.set(i / view.shape[3] * view.strides[2] + i % view.shape[3], dense.get(i));
    return packed;
  });
  return view;
}

// The strides that most masks have stay constant: they let a thread's loads share an address, and its rows a
// load.
void set_strides(Constants& constants, const std::string& name, const View& view, KernelWriter& kernel) {
  const auto stride = [&](const char* axis, int64_t value) {
    constants.size(name + axis, value, kernel, value == static_cast<int>(value) ? "i32" : "i64");
  };
  stride("_batch", view.strides[0]);
  stride("_head", view.strides[1]);
  if ((name == "bias" || name == "mask") && has_one_row(view)) {
    constants.set(name + "_row", 0);
  } else {
    stride("_row", view.strides[2]);
  }
  if (view.shape[3] == 1 || view.strides[3] == 1) {
    constants.set(name + "_column", 1);
  } else {
    stride("_column", view.strides[3]);
  }
}

// Of halves, in panels of 64 columns.
TensorMap map_of_heads(const TacticWriter& tactic, const View& view, int rows) {
  const DType dtype = tactic.memory(view.buffer).dtype;
  TensorMap map{tactic.address_of(view), dtype, {view.shape[3]}, {}, {64, rows, 1, 1}, {1, 1, 1, 1}, 128};
  for (const int axis : {2, 1, 0}) {
    const bool repeats = view.shape[axis] == 1 || view.strides[axis] == 0;
    map.extents.push_back(repeats ? 1 : view.shape[axis]);
    map.byte_strides.push_back((repeats ? round_up(view.shape[3], 8) : view.strides[axis]) * size_of(dtype));
  }
  return map;
}

// What both kinds of kernel are told of a step.
struct Problem {
  Constants constants;
  std::string pointers, functions, types;
  EpilogueCode epilogue;
  size_t first_generated;  // of the parameters that generated code uses

  // With `tile_keys`, TMA reads the keys and the values.
  Problem(const Step& step, KernelWriter& kernel, int tile_keys = 0) {
    TacticWriter& tactic = kernel.tactic();
    const Shape& shape = step.region.extents;
    const Attention& attention = std::get<Attention>(step.attributes);
    const DType dtype = dtype_of(tactic.plan(), step.operands[0]);
    const auto [bias, mask, length] = attention.extras_among(step.operands);
    pass("query", in_aligned_rows(tactic, step.operands[0]), kernel);
    pass("key", in_aligned_rows(tactic, step.operands[1]), kernel, tile_keys);
    pass("value", in_aligned_rows(tactic, step.operands[2]), kernel, tile_keys);
    pass("bias", step.has_prologue() ? std::nullopt : bias, kernel);
    pass("mask", mask, kernel);
    pointers += (length ? kernel.pointer(*length) : "nullptr") + ", ";
    constants.set("kWidth", shape[3]).set("kDepth", step.operands[1].shape[3]);
    constants.divisor("heads", shape[1], kernel).size("keys", step.operands[1].shape[2], kernel);
    constants.set("kHasBias", bias.has_value())
        .set("kHasMask", mask.has_value())
        .set("kHasLength", length.has_value());
    constants.set("kZeroMaskedRows", attention.zeroed == Attention::Zeroed::masked_rows)
        .set("kZeroNanRows", attention.zeroed == Attention::Zeroed::nan_rows);
    const Shape extents = {shape[0] * shape[1], shape[2], shape[3]};
    const std::vector<Index> loops = loop_variables(extents);
    first_generated = kernel.parameters().size();
    epilogue =
        emit_epilogue(step.region, extents, {loops[0] / shape[1], loops[0] % shape[1], loops[1], loops[2]},
                      16 / size_of(dtype), kernel);
    functions = fmt::format(
        "  DEVICE static f32 scale() {{ return {}; }}\n  DEVICE static f32 fill() {{ return {}; }}\n",
        literal(DType::f32, {attention.scale}), literal(DType::f32, {attention.fill.value_or(0)}));
    types = fmt::format("Config, {}, {}", storage_type(dtype),
                        storage_type(bias ? dtype_of(tactic.plan(), *bias) : dtype));
  }

  void pass(const std::string& name, const std::optional<View>& view, KernelWriter& kernel,
            int tile_keys = 0) {
    pointers += (!view ? "nullptr"
                       : (tile_keys > 0 ? kernel.tensor_map(map_of_heads(kernel.tactic(), *view, tile_keys))
                                        : kernel.pointer(*view))) +
                ", ";
    if (view) return set_strides(constants, name, *view, kernel);
    for (const char* axis : {"_batch", "_head", "_row", "_column"}) constants.set(name + axis, 0);
  }

  void launch(KernelWriter& kernel, const std::string& header, const std::string& instance,
              const KernelWriter::Geometry& geometry) const {
    kernel.launch(
        header, constants.as_struct(functions) + epilogue.definition,
        fmt::format("{}::run({}, {}{});\n", instance, constants.instance(), pointers, epilogue.instance),
        geometry);
  }
};

// How many heads' keys and values stay in L2 together. It divides their number.
int64_t heads_in_cache(const Plan& plan, const Step& step) {
  constexpr int64_t kCacheBytes = 16 << 20;
  const Shape &keys = step.operands[1].shape, &values = step.operands[2].shape;
  const int64_t all = keys[0] * keys[1],
                bytes = keys[2] * (keys[3] + values[3]) * size_of(dtype_of(plan, step.operands[1]));
  int64_t heads = std::clamp<int64_t>(kCacheBytes / bytes, 1, all);
  while (all % heads != 0) --heads;
  return heads;
}

Tactic make_tactic(const Plan& plan, const Step& step, const DeviceSpec& device,
                   const AttentionTiling& tiling, bool dynamic) {
  const Shape& shape = step.region.extents;
  const Attention& attention = std::get<Attention>(step.attributes);
  const DType dtype = dtype_of(plan, step.operands[0]);
  TacticWriter tactic(plan, step, dynamic);
  const BufferId peaks = attention.has_survey ? add_peaks(tactic, device) : -1;
  KernelWriter kernel(tactic, "attention");
  Problem problem(step, kernel, tiling.by_warpgroups ? tiling.keys : 0);
  Constants& constants = problem.constants;
  const auto [bias, mask, length] = attention.extras_among(step.operands);
  const int64_t keys = step.operands[1].shape[2],
                query_tiles = ceil_div(shape[2], int64_t{16} * tiling.warps);
  const int bias_lanes = bias ? lanes_of(*bias, dynamic || length) : 1;
  const PrologueCode prologue =
      step.has_prologue() ? emit_bias(step, tiling.keys, bias_lanes, problem.first_generated, kernel)
                          : PrologueCode{"using Prologue = NoPrologue;\n", "{}"};
  problem.epilogue.definition += prologue.definition;
  problem.pass("survey", attention.has_survey ? std::optional(step.operands.back()) : std::nullopt, kernel);
  problem.pointers +=
      (attention.has_survey ? kernel.pointer(peaks) : "nullptr") + ", " + prologue.instance + ", ";
  constants.set("kHasSurvey", attention.has_survey);
  if (attention.has_survey) constants.divisor("heads_together", heads_in_cache(plan, step), kernel);
  constants.size("backwards", step.backwards, kernel);
  constants.size("queries", shape[2], kernel).divisor("query_tiles", query_tiles, kernel);
  constants.set("kFewestKeys", dynamic || length ? 1 : (keys - 1) % tiling.keys + 1);
  constants.set("kBiasLanes", bias_lanes);
  constants.set("kMaskLanes", mask ? lanes_of(*mask, dynamic || length) : 1);
  constants.set("kScaleIsPositive", attention.scale > 0)
      .set("kWarps", tiling.warps)
      .set("kTileKeys", tiling.keys)
      .set("kOverlaps", tiling.overlaps);
  if (tiling.by_warpgroups) {
    constants.set("kStages", tiling.stages).set("kBarriersAfterRing", tiling.barriers_after_ring);
    problem.functions += wgmma_of_registers("score_step", dtype, tiling.keys, false) +
                         wgmma_of_registers("mix_step", dtype, round_up(shape[3], 16), true);
  }
  problem.launch(
      kernel, tiling.by_warpgroups ? "attention_warpgroups.cuh" : "attention_warps.cuh",
      fmt::format("FlashAttention<{}, {}<Config, {}>, Prologue, Epilogue>", problem.types,
                  tiling.by_warpgroups ? "WarpgroupProducts" : "WarpProducts", storage_type(dtype)),
      {shape[0] * shape[1] * query_tiles, 32 * tiling.warps, tiling.resident, tiling.shared_bytes});
  return tactic.finish();
}

// At most how many of the last keys and values a run writes, if they are caches that grow in place, and
// otherwise -1.
int64_t new_keys(const Plan& plan, const Step& step) {
  const std::optional<View> length = std::get<Attention>(step.attributes).extras_among(step.operands).length;
  const int64_t keys = length ? appended_rows(plan, step.operands[1]) : -1,
                values = appended_rows(plan, step.operands[2]);
  return keys < 0 || values < 0 ? -1 : std::max(keys, values);
}

// A cluster's barriers cost more than they save on a short cache, or once the heads fill the GPU.
std::vector<Candidate> propose_for_one_query(const Plan& plan, const Step& step, const DeviceSpec& device,
                                             bool dynamic) {
  constexpr int kSplits = 8, kLongCache = 1024;
  const Shape& shape = step.region.extents;
  const int64_t vector = 16 / size_of(dtype_of(plan, step.operands[0])), depth = step.operands[1].shape[3],
                heads = shape[0] * shape[1];
  if (shape[2] != 1 || std::max(depth, shape[3]) > 32 * vector || depth % vector != 0 ||
      shape[3] % vector != 0)
    return {};
  const auto team = static_cast<int>(std::bit_ceil<uint64_t>(std::max(depth, shape[3]) / vector));
  const int threads = heads > device.multiprocessors ? 128 : 512;
  const auto candidate = [&](int splits) -> Candidate {
    return {fmt::format("one query by {} threads{}", threads, splits > 1 ? ", in a cluster" : ""),
            [=, &plan, &step] {
              TacticWriter tactic(plan, step, dynamic);
              KernelWriter kernel(tactic, "attention");
              Problem problem(step, kernel);
              problem.constants.set("kThreads", threads).set("kTeam", team).set("kSplits", splits);
              const auto length = std::get<Attention>(step.attributes).extras_among(step.operands).length;
              problem.constants.set("kNewKeys", new_keys(plan, step))
                  .set("kIsLengthSettled", !length || is_settled(plan.buffers[length->buffer]));
              problem.launch(kernel, "attention_one_query.cuh",
                             fmt::format("OneQueryAttention<{}, Epilogue>", problem.types),
                             {.blocks = heads * splits, .threads = threads, .cluster = splits});
              return tactic.finish();
            }};
  };
  if (device.capability < 90 || 2 * heads > device.multiprocessors) return {candidate(1)};
  if (step.operands[1].shape[2] > kLongCache) return {candidate(kSplits), candidate(1)};
  return {candidate(1), candidate(kSplits)};
}

}  // namespace

std::vector<Candidate> propose_attention(const Plan& plan, const Step& step, const DeviceSpec& device,
                                         const Switches& switches, bool dynamic) {
  std::vector<Candidate> candidates = propose_for_one_query(plan, step, device, dynamic);
  for (const AttentionTiling& tiling : attention_tilings(plan, step, device, switches, dynamic)) {
    candidates.push_back({tiling.name(), [&plan, &step, device, tiling, dynamic] {
                            return make_tactic(plan, step, device, tiling, dynamic);
                          }});
  }
  return candidates;
}

}  // namespace outpace::cuda
