// The host side of kernels/attention.cuh.
#include <algorithm>

#include "base/error.h"
#include "cuda/lower/emitter.h"
#include "cuda/lower/families.h"
#include "plan/strides.h"

namespace outpace::cuda {
namespace {

struct Tiling {
  int warps, keys;
  bool operator==(const Tiling&) const = default;
};

int shared_bytes(const Plan& plan, const Step& step, const Tiling& tiling) {
  const int64_t bytes = size_of(dtype_of(plan, step.operands[0])), queries = int64_t{16} * tiling.warps;
  const int64_t width = round_up(step.operands[2].shape[3], 16);
  const int64_t key_row = round_up(step.operands[1].shape[3], 16) * bytes + 16,
                value_row = width * bytes + 16;
  const int stages = step.operands[1].shape[2] > tiling.keys ? 2 : 1;
  return static_cast<int>(
      std::max(queries * key_row + (key_row + value_row) * stages * tiling.keys, queries * (width + 8) * 4));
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

Tactic make_tactic(const Plan& plan, const Step& step, const Tiling& tiling) {
  const Shape& shape = step.region.extents;
  const Attention& attention = std::get<Attention>(step.attributes);
  const DType dtype = dtype_of(plan, step.operands[0]);
  const bool has_bias = step.operands.size() > 3;
  TacticWriter tactic(plan, step);
  KernelWriter kernel(tactic, "attention");
  Constants constants;
  std::string pointers;
  const std::string names[] = {"kQuery", "kKey", "kValue", "kBias"};
  for (int operand = 0; operand < 4; ++operand) {
    const View view =
        operand < 3 ? in_aligned_rows(tactic, step.operands[operand]) : step.operands[has_bias ? 3 : 0];
    pointers += kernel.pointer(view) + ", ";
    constants.set(names[operand] + "Batch", view.strides[0]).set(names[operand] + "Head", view.strides[1]);
    constants.set(names[operand] + "Row", view.strides[2]).set(names[operand] + "Column", view.strides[3]);
  }
  constants.set("kHeads", shape[1]).set("kQueries", shape[2]).set("kWidth", shape[3]);
  constants.set("kKeys", step.operands[1].shape[2]).set("kDepth", step.operands[1].shape[3]);
  constants.set("kHasBias", has_bias).set("kZeroMaskedRows", attention.zero_masked_rows);
  constants.set("kScaleIsPositive", attention.scale > 0)
      .set("kWarps", tiling.warps)
      .set("kTileKeys", tiling.keys);

  const Shape extents = {shape[0] * shape[1], shape[2], shape[3]};
  const std::vector<Index> loops = loop_variables(extents);
  const EpilogueCode epilogue =
      emit_epilogue(step.region, extents, {loops[0] / shape[1], loops[0] % shape[1], loops[1], loops[2]},
                    16 / size_of(dtype), kernel);
  const std::string scale =
      fmt::format("  DEVICE static f32 scale() {{ return {}; }}\n", literal(DType::f32, {attention.scale}));
  kernel.launch(
      "attention.cuh", constants.as_struct(scale) + epilogue.definition,
      fmt::format("FlashAttention<Config, {}, {}, Epilogue>::run({}{});\n", storage_type(dtype),
                  storage_type(dtype_of(plan, step.operands[has_bias ? 3 : 0])), pointers, epilogue.instance),
      {extents[0] * ceil_div(shape[2], int64_t{16} * tiling.warps), 32 * tiling.warps, 0,
       shared_bytes(plan, step, tiling)});
  return tactic.finish();
}

// The size, in sixteens and at most `most`, that covers `extent` in equal tiles.
int even_tile(int64_t extent, int most) {
  const int64_t sixteens = ceil_div(extent, 16);
  return static_cast<int>(ceil_div(sixteens, ceil_div(sixteens, most)));
}

}  // namespace

std::vector<Candidate> propose_attention(const Plan& plan, const Step& step, const DeviceSpec& device) {
  const Shape& shape = step.region.extents;
  const bool plentiful = shape[0] * shape[1] * ceil_div(shape[2], 64) >= device.multiprocessors;
  std::vector<Tiling> tilings;
  std::vector<Candidate> candidates;
  for (const int warps : plentiful ? Axes{4, 8} : Axes{2, 4, 1}) {
    for (const int keys : {4, 8, 2}) {
      const Tiling tiling{even_tile(shape[2], warps), 16 * even_tile(step.operands[1].shape[2], keys)};
      if (shared_bytes(plan, step, tiling) > device.shared_bytes ||
          std::find(tilings.begin(), tilings.end(), tiling) != tilings.end())
        continue;
      tilings.push_back(tiling);
      candidates.push_back({fmt::format("flash {} queries, {} keys", 16 * tiling.warps, tiling.keys),
                            [&plan, &step, tiling] { return make_tactic(plan, step, tiling); }});
    }
  }
  return candidates;
}

}  // namespace outpace::cuda
