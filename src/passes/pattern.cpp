#include "passes/pattern.h"

#include <algorithm>

#include "passes/values.h"

namespace outpace::passes {
namespace {

using Form = Pattern::Form;

// A list of what is still to be matched, held in the frames of the search.
struct Goal {
  const Pattern* pattern;
  Value value;
  const Goal* next;
};

class Search {
 public:
  explicit Search(const std::function<bool()>& accept) : accept_(accept) {}

  bool solve(const Goal* goal) const {
    if (goal == nullptr) return !accept_ || accept_();
    const Pattern& pattern = *goal->pattern;
    switch (pattern.form) {
      case Form::capture: return bind(*goal);
      case Form::map: return solve_map(*goal);
      case Form::spread: return solve_first(pattern.operands[0], compact(goal->value), goal->next);
      case Form::number:
      case Form::literal: break;
    }
    const std::optional<double> number = number_of(goal->value);
    if (!number) return false;
    if (pattern.form == Form::number) {
      pattern.number->value = *number;
    } else if (!is_close(*number, pattern.literal, goal->value.dtype())) {
      return false;
    }
    return solve(goal->next);
  }

  bool solve_first(const Pattern& pattern, Value value, const Goal* next) const {
    const Goal goal{&pattern, value, next};
    return solve(&goal);
  }

 private:
  bool bind(const Goal& goal) const {
    const Pattern& pattern = *goal.pattern;
    const std::optional<Value> earlier = pattern.capture->value;
    if (earlier && *earlier != goal.value) return false;
    pattern.capture->value = goal.value;
    const bool plain = pattern.operands.empty();
    if (plain ? solve(goal.next) : solve_first(pattern.operands[0], goal.value, goal.next)) return true;
    pattern.capture->value = earlier;
    return false;
  }

  bool solve_map(const Goal& goal) const {
    const Pattern& pattern = *goal.pattern;
    if (!is_map(goal.value, pattern.op)) return false;
    std::vector<Value> operands = inputs_of(goal.value);
    if (solve_operands(pattern, operands, 0, goal.next)) return true;
    if (!commutes(pattern.op)) return false;
    std::ranges::reverse(operands);
    return solve_operands(pattern, operands, 0, goal.next);
  }

  bool solve_operands(const Pattern& pattern, const std::vector<Value>& values, size_t first,
                      const Goal* next) const {
    if (first == pattern.operands.size()) return solve(next);
    const Goal goal{&pattern.operands[first], values[first], next};
    return solve_operands(pattern, values, first + 1, &goal);
  }

  const std::function<bool()>& accept_;
};

}  // namespace

Pattern call(Op op, std::vector<Pattern> operands) { return {Form::map, op, std::move(operands)}; }

Pattern spread(Pattern inner) { return {Form::spread, Op::cast, {std::move(inner)}}; }

Pattern named(Capture& whole, Pattern formula) {
  Pattern pattern(whole);
  pattern.operands.push_back(std::move(formula));
  return pattern;
}

Pattern operator+(Pattern left, Pattern right) { return call(Op::add, {std::move(left), std::move(right)}); }
Pattern operator-(Pattern left, Pattern right) { return call(Op::sub, {std::move(left), std::move(right)}); }
Pattern operator*(Pattern left, Pattern right) { return call(Op::mul, {std::move(left), std::move(right)}); }
Pattern operator/(Pattern left, Pattern right) { return call(Op::div, {std::move(left), std::move(right)}); }

bool match(Value root, const Pattern& pattern, const std::function<bool()>& accept) {
  return Search(accept).solve_first(pattern, root, nullptr);
}

}  // namespace outpace::passes
