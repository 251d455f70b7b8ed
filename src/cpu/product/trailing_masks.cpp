#include "cpu/product/trailing_masks.h"

namespace outpace::cpu {
namespace {

// Returns false unless the instruction is a conjunction of tests.
bool collect_tests(const Region& region, int number, Guard& conditions) {
  const Instruction& instruction = region.code[number];
  if (applies(instruction, Op::bit_and))
    return collect_tests(region, instruction.operands[0], conditions) &&
           collect_tests(region, instruction.operands[1], conditions);
  conditions.insert(conditions.end(), instruction.guard.begin(), instruction.guard.end());
  return instruction.code == Code::test;
}

// Where a store writes its value, if it writes a number elsewhere.
std::optional<Guard> mask_of(const Region& region, const Instruction& store) {
  if (store.code != Code::store) return std::nullopt;
  const Instruction& value = region.code[store.operands[0]];
  Guard conditions;
  const bool is_masked = applies(value, Op::select) &&
                         region.code[value.operands[2]].code == Code::constant &&
                         collect_tests(region, value.operands[0], conditions);
  return is_masked ? std::optional(conditions) : std::nullopt;
}

// For a condition that a coordinate is below one of the live sizes.
std::optional<Limit> where_it_fails(const Index& condition, const Region& region, const Plan& plan) {
  for (const auto& [atom, coefficient] : condition.terms()) {
    if (atom->kind != Atom::Kind::value || coefficient != 1) continue;
    const Instruction& size = region.code[region.code[atom->id].operands[0]];
    if (size.code != Code::load || !size.offset.is_constant()) continue;
    const Buffer& buffer = plan.buffers[size.buffer];
    const Index coordinate = Index::value(atom->id, atom->max + 1) - 1 - condition;
    bool is_direct = true;
    coordinate.for_each_leaf(
        [&](const Atom& leaf) { is_direct = is_direct && leaf.kind == Atom::Kind::variable; });
    if (is_direct && buffer.space == Space::input && buffer.port == plan.bounds.port())
      return Limit{coordinate, static_cast<int>(size.offset.constant()), /*keeps_below=*/false};
  }
  return std::nullopt;
}

}  // namespace

Region without_trailing_masks(const Region& epilogue) {
  Region region = epilogue;
  for (Instruction& store : region.code) {
    if (mask_of(region, store)) store.operands = {region.code[store.operands[0]].operands[1]};
  }
  return without_dead_code(region);
}

std::vector<Region> fills_of_trailing_masks(const Region& epilogue, const Plan& plan) {
  std::vector<Region> fills;
  for (const Instruction& store : epilogue.code) {
    for (const Index& condition : mask_of(epilogue, store).value_or(Guard())) {
      Region fill = epilogue;
      // Dead constants keep the instructions' numbers.
      for (Instruction& other : fill.code) {
        if (other.code == Code::store) other = {Code::constant, other.dtype};
      }
      Instruction& masking = fill.code.emplace_back(store);
      masking.operands = {epilogue.code[store.operands[0]].operands[2]};
      require_non_negative(masking.guard, condition * -1 - 1);
      if (const std::optional<Limit> limit = where_it_fails(condition, epilogue, plan))
        fill.limits.push_back(*limit);
      fills.push_back(without_dead_code(fill));
    }
  }
  return fills;
}

}  // namespace outpace::cpu
