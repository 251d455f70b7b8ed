#include "onnx/import/ops/einsum.h"

#include <algorithm>

#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {
namespace {

constexpr std::string_view kEllipsis = "...";
// The axes under an ellipsis get the characters below the letters, counting down from the last axis.
constexpr char kFirstLetter = 'A';

// A tensor with one character for each axis.
struct Term {
  Value value;
  std::string labels;

  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
  Shape extents_of(const std::string& wanted) const {
    Shape extents;
    for (const char label : wanted) extents.push_back(value.extent(axis_of(label)));
    return extents;
  }
};

bool has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

std::string filtered(std::string labels, const std::string& others, bool keep_shared) {
  std::erase_if(labels, [&](char label) { return has(others, label) != keep_shared; });
  return labels;
}

std::string expand_ellipsis(std::string labels, int count) {
  std::string letters = labels;
  const size_t start = labels.find(kEllipsis);
  if (start != std::string::npos) {
    require(count >= 0 && count < kFirstLetter, "'{}' does not fit its operand", labels);
    std::string covered;
    for (int axis = count; axis > 0; --axis) covered += static_cast<char>(kFirstLetter - axis);
    letters.erase(start, kEllipsis.size());
    labels.replace(start, kEllipsis.size(), covered);
  }
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  require(std::all_of(letters.begin(), letters.end(), is_letter), "the equation is malformed");
  return labels;
}

std::vector<Term> parse_operands(const std::string& text, const std::vector<Value>& operands) {
  require(std::count(text.begin(), text.end(), ',') + 1 == operands.size(),
          "the equation is for another number of operands");
  std::vector<Term> terms;
  size_t start = 0;
  for (const Value operand : operands) {
    const std::string written = text.substr(start, text.find(',', start) - start);
    start += written.size() + 1;
    const auto covered = static_cast<int>(operand.rank() + std::ssize(kEllipsis) - std::ssize(written));
    terms.push_back({operand, expand_ellipsis(written, covered)});
    require(terms.back().labels.size() == operand.rank(), "'{}' does not fit an operand of rank {}", written,
            operand.rank());
  }
  return terms;
}

// Without an arrow, the result has the ellipsis and then the letters used once, in alphabetical order.
std::string result_labels(const std::string& equation, const std::vector<Term>& terms) {
  std::string all;
  for (const Term& term : terms) all += term.labels;
  std::string implicit;
  int covered = 0;
  for (char label = 1; label <= 'z'; ++label) {
    const auto uses = std::count(all.begin(), all.end(), label);
    if (label < kFirstLetter && uses > 0) ++covered;
    if (label < kFirstLetter ? uses > 0 : uses == 1) implicit += label;
  }
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return implicit;
  std::string labels = expand_ellipsis(equation.substr(arrow + 2), covered);
  require(filtered(labels, all, false).empty(), "the result has a label that no operand has");
  return labels;
}

Value arranged(const Term& term, const std::string& labels) {
  Axes order;
  for (const char label : labels) order.push_back(term.axis_of(label));
  return permute(term.value, order);
}

// A label that an operand repeats selects a diagonal, which is a strided run of the flattened square.
Term take_diagonals(Term term) {
  for (int second = term.value.rank() - 1; second > 0; --second) {
    const char label = term.labels[second];
    const int first = term.axis_of(label);
    if (first == second) continue;
    const int64_t extent = term.value.extent(first);
    require(term.value.extent(second) == extent, "the axes labelled '{}' differ in extent", label);
    const Value adjacent = move_axis(term.value, second, first + 1);
    Shape shape = joined({extents_between(adjacent, 0, first),
                          {extent * extent},
                          extents_between(adjacent, first + 2, adjacent.rank())});
    const Value square = reshape(adjacent, shape);
    Shape steps(shape.size(), 1);
    steps[first] = extent + 1;
    shape[first] = extent;
    term.value = slice(square, Shape(shape.size(), 0), steps, shape);
    term.labels.erase(second, 1);
  }
  return term;
}

Term sum_all_but(const Term& term, const std::string& kept) {
  Axes axes;
  for (const char label : filtered(term.labels, kept, false)) axes.push_back(term.axis_of(label));
  return {drop_axes(reduce(Op::add, term.value, axes), axes), filtered(term.labels, kept, true)};
}

Term contract(Term left, Term right, const std::string& kept) {
  left = sum_all_but(left, kept + right.labels);
  right = sum_all_but(right, kept + left.labels);
  const std::string shared = filtered(left.labels, right.labels, true);
  const std::string batch = filtered(shared, kept, true);
  const std::string inner = filtered(shared, kept, false);
  const std::string rows = filtered(left.labels, shared, false);
  const std::string columns = filtered(right.labels, shared, false);

  const Shape batch_shape = broadcast_shapes(left.extents_of(batch), right.extents_of(batch));
  const Shape inner_shape = broadcast_shapes(left.extents_of(inner), right.extents_of(inner));
  const auto matrices = [&](const Term& term, const std::string& labels, const Shape& first,
                            const Shape& second) {
    const Value full = broadcast(arranged(term, batch + labels), joined({batch_shape, first, second}));
    return reshape(full, joined({batch_shape, {element_count(first), element_count(second)}}));
  };
  const Value a = matrices(left, rows + inner, left.extents_of(rows), inner_shape);
  const Value b = matrices(right, inner + columns, inner_shape, right.extents_of(columns));
  const Value product = inner.empty() ? a * b : matmul(a, b);
  return {reshape(product, joined({batch_shape, left.extents_of(rows), right.extents_of(columns)})),
          batch + rows + columns};
}

}  // namespace

Value einsum(std::string equation, const std::vector<Value>& operands) {
  std::erase(equation, ' ');
  const std::vector<Term> terms = parse_operands(equation.substr(0, equation.find("->")), operands);
  const std::string wanted = result_labels(equation, terms);
  Term result = take_diagonals(terms[0]);
  for (size_t index = 1; index < terms.size(); ++index) {
    std::string kept = wanted;
    for (size_t later = index + 1; later < terms.size(); ++later) kept += terms[later].labels;
    result = contract(result, take_diagonals(terms[index]), kept);
  }
  return arranged(sum_all_but(result, wanted), wanted);
}

}  // namespace outpace::onnx
