#include "support/edge_cases.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "reference/evaluator.h"
#include "support/h100_plan.h"

namespace outpace::testing {
namespace {

bool agree(const Tensor& actual, const Tensor& expected, int64_t index, double tolerance) {
  if (!is_float(expected.dtype())) return actual.get(index).integer == expected.get(index).integer;
  const double found = actual.real_at(index), wanted = expected.real_at(index);
  if (!std::isfinite(wanted)) return std::isnan(wanted) ? std::isnan(found) : found == wanted;
  return std::abs(found - wanted) <= tolerance * (std::abs(wanted) + 1);
}

std::string element_text(const Tensor& tensor, int64_t index) {
  return is_float(tensor.dtype()) ? fmt::format("{}", tensor.real_at(index))
                                  : std::to_string(tensor.get(index).integer);
}

std::string first_mismatch(const EdgeCase& edge_case, const Tensor& actual, const Tensor& expected,
                           double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return "wrong type or shape";
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (agree(actual, expected, i, tolerance)) continue;
    std::string text =
        fmt::format("element {} is {} and not {}", i, element_text(actual, i), element_text(expected, i));
    for (const Tensor& input : edge_case.inputs) {
      if (input.shape() == expected.shape()) text += ", input " + element_text(input, i);
    }
    return text;
  }
  return "";
}

}  // namespace

std::string mismatches(const EdgeCase& edge_case, const std::vector<Tensor>& actual, Precision precision) {
  const bool reduced = precision != Precision::fp32 && edge_case.tolerance > 0;
  const double tolerance = std::max(edge_case.tolerance, reduced ? tolerance_at(precision) : 0);
  const std::vector<Tensor> expected = evaluate(edge_case.graph, edge_case.inputs);
  std::string lines;
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string text = first_mismatch(edge_case, actual.at(i), expected[i], tolerance);
    if (text.empty()) continue;
    lines += fmt::format("{} at {}, {}: {}\n", edge_case.name, name_of(precision),
                         edge_case.graph.outputs[i].name, text);
  }
  return lines;
}

}  // namespace outpace::testing
