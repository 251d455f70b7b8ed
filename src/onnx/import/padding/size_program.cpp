#include "onnx/import/padding/size_program.h"

#include <array>
#include <bit>

#include "reference/evaluator.h"

namespace outpace::onnx {
namespace {

Scalar value_of(const Formula& formula, const std::vector<Scalar>& earlier, const Shape& symbols) {
  if (formula.kind == Formula::Kind::symbol) return {.integer = symbols.at(formula.number)};
  if (formula.kind == Formula::Kind::real) return {.real = std::bit_cast<double>(formula.number)};
  if (formula.kind == Formula::Kind::function) {
    std::array<Scalar, 3> operands;
    for (size_t i = 0; i < formula.operands.size(); ++i) operands[i] = earlier[formula.operands[i]];
    return evaluate_scalar(formula.op, formula.operand_type, formula.dtype, operands.data());
  }
  uint64_t sum = 0;  // it may wrap where a guard fails
  for (const auto& [factors, coefficient] : formula.terms) {
    auto term = static_cast<uint64_t>(coefficient);
    for (const int factor : factors) term *= static_cast<uint64_t>(earlier[factor].integer);
    sum += term;
  }
  return {.integer = static_cast<int64_t>(sum)};
}

}  // namespace

std::optional<SizeProgram::Result> SizeProgram::evaluate(const Shape& symbols) const {
  std::vector<Scalar> values;
  values.reserve(formulas.size());
  for (const Formula& formula : formulas) values.push_back(value_of(formula, values, symbols));
  const auto integers = [&](const std::vector<int>& places) {
    Shape numbers(places.size());
    for (size_t i = 0; i < places.size(); ++i) numbers[i] = values[places[i]].integer;
    return numbers;
  };
  if (std::ranges::count(integers(guards), 0) > 0) return std::nullopt;
  Result result{integers(slots)};
  result.slots.resize(kSlots);
  for (const std::vector<int>& extents : outputs) result.outputs.push_back(integers(extents));
  return result;
}

}  // namespace outpace::onnx
