#include "plan/epilogue.h"

#include <algorithm>
#include <functional>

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
int product_after(Region prologue, RegionWriter& writer, DType dtype,
                  const std::function<int(DType)>& weight_as) {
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
    return writer.reduce(Op::add, writer.apply(Op::mul, x, weight_as(writer.dtype_of(x))));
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

// The high half of a byte is not shifted down. Its zero point and its scale make up for that, once for a
// block.
int unpacked_weight(const Step& step, RegionWriter& writer, const Index& depth, const Index& column) {
  const auto [per_byte, block] = std::get<PackedWeights>(step.attributes);
  const auto load = [&](DType dtype, int operand, const Index& row, const Index& at) {
    return writer.load(dtype, step.operands[operand].buffer, step.operands[operand].offset_at({row, at}), {});
  };
  const auto as_float = [&](int byte) { return writer.apply(Op::cast, DType::f32, {byte}); };
  int code = load(DType::u8, 1, column / per_byte, depth), scale = load(DType::f32, 2, column, depth / block);
  int zero_point = as_float(load(DType::u8, 3, column, depth / block));
  if (per_byte == 2) {
    Guard is_high;
    require_non_negative(is_high, column % 2 - 1);
    const auto by_half = [&](DType dtype, double low, double high) {
      return writer.choose(is_high, writer.constant(dtype, high), writer.constant(dtype, low));
    };
    code = writer.apply(Op::bit_and, code, by_half(DType::u8, 0x0F, 0xF0));
    zero_point = writer.apply(Op::mul, zero_point, by_half(DType::f32, 1, 16));
    scale = writer.apply(Op::mul, scale, by_half(DType::f32, 1, 1.0 / 16));
  }
  return writer.apply(Op::mul, writer.apply(Op::sub, as_float(code), zero_point), scale);
}

// The sum for the result at `loops`, which go on with the reduced ones.
int sum_at(const Step& step, RegionWriter& writer, const Shape& extents, const std::vector<Index>& loops) {
  const View& left = step.operands[0];
  const View& right = step.operands[1];
  const int rank = step.region.rank();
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
  const DType dtype = step.has_packed_weights() ? DType::f32 : result_type(step.region);
  const auto factor = [&](DType type, DType bytes, const View& view, const std::vector<Index>& at,
                          const Guard& guard) {
    const auto load = [&](DType as) { return writer.load(as, view.buffer, view.offset_at(at), guard); };
    if (step.multiplies_float8) return writer.apply(Op::from_float8, type, {load(DType::u8)});
    return step.input_bytes ? writer.apply(Op::cast, type, {load(bytes)}) : load(type);
  };
  const auto weight_as = [&](DType type) {
    return step.has_packed_weights() ? unpacked_weight(step, writer, at_right[0], at_right[1])
                                     : factor(type, DType::i8, right, at_right, {});
  };
  if (step.has_prologue())
    return product_after(reindexed(step.prologue, extents, 1, at_left), writer, dtype, weight_as);
  const int x = factor(dtype, step.input_bytes.value_or(dtype), left, at_left, inside);
  const int product = writer.apply(Op::mul, x, weight_as(dtype));
  const bool single = element_count({extents.begin() + rank, extents.end()}) == 1;
  return single ? product : writer.reduce(Op::add, product);
}

}  // namespace

std::optional<EpilogueChain> as_chain(const Step& step) {
  const Region& region = step.region;
  EpilogueChain chain;
  int running = -1;
  for (int i = 0; i < std::ssize(region.code); ++i) {
    const Instruction& instruction = region.code[i];
    if (!instruction.guard.empty() || instruction.extent > 0)
      return std::nullopt;  // as a clamp or a partner has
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
  const Region epilogue = in_pairs(step.region);
  const Shape& weights = step.operands[1].shape;
  Shape extents = epilogue.extents;
  if (step.kind == StepKind::conv) extents.insert(extents.end(), weights.begin() + 2, weights.end());
  extents.push_back(step.kind == StepKind::conv ? weights[1] : step.operands[0].shape.back());
  RegionWriter writer(extents, static_cast<int>(extents.size()) - epilogue.rank());
  std::vector<Index> loops = loop_variables(extents);
  const int64_t distance = distance_of_pairs(step.region);
  if (distance > 0) loops[kPairedAxis] = first_of_pair(loops[kPairedAxis], distance);
  const int first = sum_at(step, writer, extents, loops);
  loops[kPairedAxis] = loops[kPairedAxis] + distance;
  writer.append(epilogue, first, distance > 0 ? sum_at(step, writer, extents, loops) : -1);
  return writer.finish();
}

}  // namespace outpace
