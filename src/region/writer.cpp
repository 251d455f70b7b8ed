#include "region/writer.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace outpace {
namespace {

int64_t bits_of(const Instruction& instruction) {
  const Scalar& scalar = instruction.scalar;
  return is_float(instruction.dtype) ? std::bit_cast<int64_t>(scalar.real) : scalar.integer;
}

}  // namespace

bool RegionWriter::Before::operator()(int first, int second) const {
  const auto fields = [](const Instruction& each) {
    return std::tie(each.code, each.op, each.dtype, each.buffer, each.extent, each.operands);
  };
  const Instruction &left = (*code)[first], &right = (*code)[second];
  if (const auto order = fields(left) <=> fields(right); std::is_neq(order)) return std::is_lt(order);
  if (left.code == Code::constant) return bits_of(left) < bits_of(right);
  if (const int order = compare(left.offset, right.offset)) return order < 0;
  return std::lexicographical_compare(left.guard.begin(), left.guard.end(), right.guard.begin(),
                                      right.guard.end());
}

int RegionWriter::add(Instruction instruction) {
  region_.code.push_back(std::move(instruction));
  const auto [entry, added] = distinct_.insert(static_cast<int>(region_.code.size()) - 1);
  if (!added) region_.code.pop_back();
  return *entry;
}

int RegionWriter::constant(DType dtype, Scalar value) {
  return add({.code = Code::constant, .dtype = dtype, .scalar = value});
}

int RegionWriter::result(DType dtype, int64_t distance) {
  return add({.code = Code::result, .dtype = dtype, .extent = distance});
}

int RegionWriter::load(DType dtype, BufferId buffer, const Index& offset, const Guard& guard) {
  if (never_holds(guard)) return constant(dtype, 0);
  return add({.code = Code::load, .dtype = dtype, .buffer = buffer, .offset = offset, .guard = guard});
}

Index RegionWriter::clamp(int index, int64_t extent) {
  return Index::value(add({.code = Code::clamp, .dtype = DType::i64, .operands = {index}, .extent = extent}),
                      extent);
}

int RegionWriter::apply(Op op, DType dtype, std::vector<int> operands) {
  return add({.code = Code::apply, .dtype = dtype, .op = op, .operands = std::move(operands)});
}

int RegionWriter::test(const Guard& guard) {
  if (guard.empty() || never_holds(guard)) return constant(DType::boolean, guard.empty() ? 1 : 0);
  return add({.code = Code::test, .dtype = DType::boolean, .guard = guard});
}

int RegionWriter::choose(const Guard& guard, int where_it_holds, int elsewhere) {
  if (guard.empty()) return where_it_holds;
  if (never_holds(guard)) return elsewhere;
  // A load gives zero outside its own guard.
  const Instruction &chosen = region_.code[where_it_holds], &other = region_.code[elsewhere];
  const auto guards_load = [&](const Index& condition) {
    return std::ranges::count(chosen.guard, condition) > 0;
  };
  if (chosen.code == Code::load && other.code == Code::constant && bits_of(other) == 0 &&
      std::ranges::all_of(guard, guards_load))
    return where_it_holds;
  return apply(Op::select, dtype_of(elsewhere), {test(guard), where_it_holds, elsewhere});
}

int RegionWriter::reduce(Op op, int operand) {
  return add({.code = Code::reduce, .dtype = dtype_of(operand), .op = op, .operands = {operand}});
}

void RegionWriter::store(int operand, BufferId buffer, const Index& offset, const Guard& guard,
                         int64_t summed_columns) {
  if (never_holds(guard)) return;
  add({.code = Code::store,
       .dtype = dtype_of(operand),
       .operands = {operand},
       .extent = summed_columns,
       .buffer = buffer,
       .offset = offset,
       .guard = guard});
}

// New coordinates may have decided a guard.
int RegionWriter::add_folded(Instruction instruction) {
  if (instruction.code == Code::test) return test(instruction.guard);
  if (never_holds(instruction.guard)) return constant(instruction.dtype, 0);
  if (applies(instruction, Op::select)) {
    const Instruction& condition = region_.code[instruction.operands[0]];
    if (condition.code == Code::constant) return instruction.operands[condition.scalar.integer != 0 ? 1 : 2];
  }
  return add(std::move(instruction));
}

std::vector<int> RegionWriter::append(const Region& region, int result, int partner) {
  return append(region, [&](int /*id*/, const Instruction& each) {
    return each.code == Code::result ? std::optional(each.extent > 0 ? partner : result) : std::nullopt;
  });
}

std::vector<int> RegionWriter::append(const Region& region, const Replace& replace) {
  std::vector<int> numbers;
  numbers.reserve(region.code.size());
  for (const Instruction& original : region.code) {
    Instruction instruction = renumbered(original, numbers);
    const std::optional<int> replacement = replace(static_cast<int>(numbers.size()), instruction);
    numbers.push_back(replacement ? *replacement : add_folded(std::move(instruction)));
  }
  return numbers;
}

}  // namespace outpace
