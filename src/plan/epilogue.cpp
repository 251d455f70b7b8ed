#include "plan/epilogue.h"

#include <algorithm>

#include "base/error.h"
#include "plan/strides.h"
#include "region/writer.h"

namespace outpace {
namespace {

std::optional<EpilogueChain::Link> link_of(const Region& region, const Instruction& instruction,
                                           int running) {
  const auto& operands = instruction.operands;
  EpilogueChain::Link link{instruction.op};
  if (operands.size() == 1) return operands[0] == running ? std::optional(link) : std::nullopt;
  if (operands.size() != 2 || (operands[0] != running && (operands[1] != running || !commutes(link.op))))
    return std::nullopt;
  const Instruction& other = region.code[operands[operands[0] == running ? 1 : 0]];
  if (other.code == Code::constant && is_float(other.dtype)) link.number = other.scalar.real;
  if (other.code == Code::load) link.tensor = as_view(other.buffer, other.offset, region.extents);
  return link.number || link.tensor ? std::optional(link) : std::nullopt;
}

DType result_type(const Region& epilogue) {
  const auto result =
      std::find_if(epilogue.code.begin(), epilogue.code.end(),
                   [](const Instruction& instruction) { return instruction.code == Code::result; });
  ensure(result != epilogue.code.end(), "an epilogue uses its anchor's result");
  return result->dtype;
}

// The sum of what a prologue would store times a weight. A factor for the whole row, as a norm has, is
// applied to the sum instead, so that the sum need not wait for it.
int product_after(Region prologue, RegionWriter& writer, DType dtype, BufferId weights, const Index& offset) {
  const int stored = prologue.code.back().operands[0];
  prologue.code.pop_back();
  const std::vector<bool> varies = varies_along(prologue, prologue.parallel_rank(), prologue.rank());
  const std::vector<int> numbers = writer.append(prologue, -1);
  const auto is = [&](int id, Op op) {
    return prologue.code[id].code == Code::apply && prologue.code[id].op == op;
  };
  const auto as = [&](DType type, int x) {
    return writer.dtype_of(x) == type ? x : writer.apply(Op::cast, type, {x});
  };
  const auto sum_with = [&](int x) {
    return writer.reduce(Op::add,
                         writer.apply(Op::mul, x, writer.load(writer.dtype_of(x), weights, offset, {})));
  };
  const int scaled = is(stored, Op::cast) && is_half(dtype) ? prologue.code[stored].operands[0] : stored;
  const std::vector<int>& factors = prologue.code[scaled].operands;
  const bool has_norm = std::ranges::count(prologue.code, Code::reduce, &Instruction::code) > 0;
  if (!has_norm || !is(scaled, Op::mul) || !is_float(prologue.code[scaled].dtype) ||
      varies[factors[0]] == varies[factors[1]])
    return sum_with(as(dtype, numbers[stored]));
  const int along = varies[factors[0]] ? 0 : 1;
  return as(dtype, writer.apply(Op::mul, sum_with(numbers[factors[along]]), numbers[factors[1 - along]]));
}

}  // namespace

std::optional<EpilogueChain> as_chain(const Step& step) {
  const Region& region = step.region;
  EpilogueChain chain;
  int running = -1;
  for (int i = 0; i < std::ssize(region.code); ++i) {
    const Instruction& instruction = region.code[i];
    if (!instruction.guard.empty() || instruction.code == Code::clamp) return std::nullopt;
    if (instruction.code == Code::result) running = i;
    if (instruction.code == Code::apply) {
      const auto link = link_of(region, instruction, running);
      if (!link || instruction.dtype != region.code[running].dtype) return std::nullopt;
      chain.links.push_back(*link);
      running = i;
    }
    if (instruction.code == Code::store) {
      const auto destination = as_view(instruction.buffer, instruction.offset, region.extents);
      if (!destination || instruction.operands[0] != running || i + 1 != std::ssize(region.code))
        return std::nullopt;
      chain.destination = *destination;
    }
  }
  return chain;
}

Region as_region(const Step& step) {
  const View& left = step.operands[0];
  const View& right = step.operands[1];
  const int rank = step.region.rank();
  Shape extents = step.region.extents;
  if (step.kind == StepKind::conv) extents.insert(extents.end(), right.shape.begin() + 2, right.shape.end());
  extents.push_back(step.kind == StepKind::conv ? right.shape[1] : left.shape.back());
  const std::vector<Index> loops = loop_variables(extents);
  std::vector<Index> at_left(loops.begin(), loops.begin() + rank), at_right = at_left;
  Guard inside;
  if (step.kind == StepKind::conv) {
    const Conv& conv = std::get<Conv>(step.attributes);
    at_left[1] = loops[1] / (right.shape[0] / conv.groups) * right.shape[1] + loops.back();
    at_right[0] = loops[1];
    at_right[1] = loops.back();
    for (int axis = 2; axis < rank; ++axis) {
      const int spatial = axis - 2;
      at_right[axis] = loops[rank + spatial];
      at_left[axis] = loops[axis] * conv.strides[spatial] + at_right[axis] * conv.dilations[spatial] -
                      conv.pads_before[spatial];
      require_within(inside, at_left[axis], left.shape[axis]);
    }
  } else {
    at_left[rank - 1] = loops.back();
    at_right[rank - 2] = loops.back();
  }
  const DType dtype = result_type(step.region);
  RegionWriter writer(extents, static_cast<int>(extents.size()) - rank);
  if (step.has_prologue()) {
    const Region prologue = reindexed(step.prologue, extents, 1, at_left);
    writer.append(step.region,
                  product_after(prologue, writer, dtype, right.buffer, right.offset_at(at_right)));
    return writer.finish();
  }
  const auto factor = [&](DType own, const View& view, const std::vector<Index>& at, const Guard& guard) {
    const int loaded = writer.load(own, view.buffer, view.offset_at(at), guard);
    return own == dtype ? loaded : writer.apply(Op::cast, dtype, {loaded});
  };
  const int x = factor(step.input_bytes.value_or(dtype), left, at_left, inside);
  const int product =
      writer.apply(Op::mul, x, factor(step.input_bytes ? DType::i8 : dtype, right, at_right, {}));
  const bool single = element_count({extents.begin() + rank, extents.end()}) == 1;
  writer.append(step.region, single ? product : writer.reduce(Op::add, product));
  return writer.finish();
}

}  // namespace outpace
