#include "cpu/tile/taps.h"

#include <algorithm>
#include <array>

#include "cpu/simd/loops.h"

namespace outpace::cpu {
namespace {

constexpr size_t kMostTaps = 16;

int64_t stride_of(const Instruction& load) { return load.offset.coefficient(Tiling::kColumn); }

class TapFinder {
 public:
  TapFinder(const Region& region, const std::vector<Buffer>& buffers, DType stored)
      : code_(region.code),
        buffers_(buffers),
        stored_(stored),
        varies_(varies_along(region, Tiling::kColumn, Tiling::kColumn + 1)) {}

  std::vector<Tap> chain(int last) const {
    const Op op = code_[last].op;
    std::vector<Tap> taps;
    int rest = last;
    for (; is(rest, op) && taps.size() + 1 < kMostTaps; rest = code_[rest].operands[0]) {
      const std::optional<Tap> tap = weighted_tap(code_[rest].operands[1]);
      if (!tap) return {};
      taps.push_back(*tap);
    }
    const std::optional<Tap> first = weighted_tap(rest);
    if (!first) return {};
    taps.push_back(*first);
    std::ranges::reverse(taps);
    const auto differs = [&](const Tap& tap) {
      return stride_of(code_[tap.load]) != stride_of(code_[first->load]);
    };
    return std::ranges::any_of(taps, differs) ? std::vector<Tap>() : taps;
  }

  // Products of bytes wrap, so these have no weights.
  std::vector<Tap> largest_byte(int last) const {
    const std::vector<Tap> taps = chain(last);
    return std::ranges::any_of(taps, [](const Tap& tap) { return tap.weight.has_value(); })
               ? std::vector<Tap>()
               : taps;
  }

 private:
  bool is(int instruction, Op op) const {
    return code_[instruction].code == Code::apply && code_[instruction].op == op;
  }

  bool is_linear(const Index& index) const { return !is_scattered(index, Tiling::kColumn, varies_); }

  bool is_row_of_floats(const Instruction& load) const {
    return load.code == Code::load && load.dtype == (is_byte(stored_) ? stored_ : DType::f32) &&
           buffers_[load.buffer].dtype == stored_ && (stride_of(load) == 1 || stride_of(load) == 2) &&
           is_linear(load.offset) &&
           std::ranges::all_of(load.guard, [&](const Index& condition) { return is_linear(condition); });
  }

  std::optional<Tap> plain_tap(int instruction) const {
    Tap tap{instruction};
    if (is(instruction, Op::select)) {
      const std::vector<int>& operands = code_[instruction].operands;
      const Instruction& test = code_[operands[0]];
      const Instruction& outside = code_[operands[2]];
      if (test.code != Code::test || test.guard != code_[operands[1]].guard || outside.code != Code::constant)
        return std::nullopt;
      tap = {operands[1], is_byte(stored_) ? static_cast<float>(outside.scalar.integer)
                                           : static_cast<float>(outside.scalar.real)};
    }
    return is_row_of_floats(code_[tap.load]) ? std::optional(tap) : std::nullopt;
  }

  std::optional<Tap> weighted_tap(int instruction) const {
    if (is(instruction, Op::select) && is(code_[instruction].operands[1], Op::mul)) {
      const std::vector<int>& operands = code_[instruction].operands;
      const Instruction& otherwise = code_[operands[2]];
      std::optional<Tap> tap = weighted_tap(operands[1]);
      if (!tap || tap->outside != 0 || varies_[operands[0]] || otherwise.code != Code::constant ||
          otherwise.scalar.real != 0)
        return std::nullopt;
      tap->condition = operands[0];
      return tap;
    }
    if (!is(instruction, Op::mul)) return plain_tap(instruction);
    const std::vector<int>& factors = code_[instruction].operands;
    std::optional<Tap> tap = varies_[factors[1]] ? std::nullopt : plain_tap(factors[0]);
    if (tap) tap->weight = factors[1];
    return tap;
  }

  const std::vector<Instruction>& code_;
  const std::vector<Buffer>& buffers_;
  DType stored_;
  std::vector<bool> varies_;
};

struct TapSource {
  BufferId buffer;
  int64_t offset;
  bool has_spans, has_condition;
  float outside;
};

}  // namespace

std::vector<std::vector<Tap>> find_taps(const Tiling& tiling, const std::vector<Buffer>& buffers) {
  const std::vector<Instruction>& code = tiling.region.code;
  std::vector<std::vector<Tap>> chains(code.size());
  const int64_t narrowest = (tiling.region.extents[Tiling::kColumn] - 1) % tiling.columns + 1;
  if (narrowest < kMaxLanes) return chains;
  const TapFinder floats(tiling.region, buffers, DType::f32), halves(tiling.region, buffers, DType::bf16);
  for (int i = 0; i < std::ssize(code); ++i) {
    if (code[i].code == Code::apply && code[i].op == Op::max && is_byte(code[i].dtype))
      chains[i] = TapFinder(tiling.region, buffers, code[i].dtype).largest_byte(i);
    if (code[i].code != Code::apply || code[i].dtype != DType::f32) continue;
    if (code[i].op != Op::add && code[i].op != Op::max) continue;
    std::vector<Tap> taps = floats.chain(i);
    if (taps.empty()) taps = halves.chain(i);
    const auto weighted = std::ranges::count_if(taps, [](const Tap& tap) { return tap.weight.has_value(); });
    if (weighted == 0 || (weighted == std::ssize(taps) && code[i].op == Op::add)) chains[i] = std::move(taps);
  }
  return chains;
}

Action combine_taps(Op op, const Tiling& tiling, const std::vector<Tap>& taps,
                    const std::vector<Buffer>& buffers) {
  std::vector<TapSource> sources;
  for (const Tap& tap : taps) {
    const Instruction& load = tiling.region.code[tap.load];
    sources.push_back(
        {load.buffer, load.offset.constant(), !load.guard.empty(), tap.condition.has_value(), tap.outside});
  }
  const Instruction& first_load = tiling.region.code[taps[0].load];
  const int64_t stride = stride_of(first_load);
  const bool is_weighted = taps[0].weight.has_value();
  const Combining how =
      op == Op::max ? Combining::maximum : (is_weighted ? Combining::weighted_sum : Combining::sum);
  const DType stored = buffers[first_load.buffer].dtype;
  return [sources, is_weighted, stride, whole = simd_loops().combine(how, stored, stride, /*are_whole=*/true),
          clipped = simd_loops().combine(how, stored, stride, /*are_whole=*/false)](
             const Tile& tile, const Operation& operation) {
    constexpr int kRowsAtOnce = 16;
    std::array<std::array<TapRow, kMostTaps>, kRowsAtOnce> located;
    auto* out = tile.write<float>(operation.result);
    for (int first = 0; first < tile.rows; first += kRowsAtOnce) {
      const int rows = std::min(kRowsAtOnce, tile.rows - first);
      std::array<bool, kRowsAtOnce> is_clipped{};
      auto operand = operation.operands.begin();
      for (size_t k = 0; k < sources.size(); ++k) {
        const TapSource source = sources[k];
        const TapRow common = {tile.buffers[source.buffer],
                               source.offset + tile.first_column * stride,
                               {0, tile.columns},
                               source.outside,
                               0};
        const int64_t* offsets = tile.read<int64_t>(*operand++) + first;
        const Span* spans = !source.has_spans ? nullptr : tile.read<Span>(*operand++) + first;
        const float* weights = is_weighted ? tile.read<float>(*operand++) + first : nullptr;
        const float* conditions = source.has_condition ? tile.read<float>(*operand++) + first : nullptr;
        for (int row = 0; row < rows; ++row) {
          TapRow& tap = located[row][k] = common;
          tap.offset += offsets[row];
          if (weights != nullptr) tap.weight = weights[row];
        }
        if (spans == nullptr && conditions == nullptr) continue;
        for (int row = 0; row < rows; ++row) {
          TapRow& tap = located[row][k];
          if (spans != nullptr) tap.span = spans[row];
          if (conditions != nullptr && conditions[row] == 0) tap = {};
          is_clipped[row] |= tap.span.end - tap.span.begin < common.span.end;
        }
      }
      for (int row = 0; row < rows; ++row, out += tile.columns)
        (is_clipped[row] ? clipped : whole)(out, {located[row].data(), sources.size()}, tile.columns);
    }
  };
}

}  // namespace outpace::cpu
