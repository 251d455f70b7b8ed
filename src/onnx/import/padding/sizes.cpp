#include "onnx/import/padding/sizes.h"

#include <array>
#include <cmath>
#include <functional>

#include "base/error.h"
#include "reference/evaluator.h"

namespace outpace::onnx {
namespace {

// Bounds are doubles, which hold every integer up to here with room to spare.
bool is_exact(double bound) { return std::abs(bound) < 0x1p48; }

std::vector<int> parts_of(const Formula& formula) {
  std::vector<int> parts = formula.operands;
  for (const auto& [factors, coefficient] : formula.terms)
    parts.insert(parts.end(), factors.begin(), factors.end());
  return parts;
}

// The sum, difference or product, unless a coefficient overflows or the terms are too many.
std::optional<Formula::Terms> combined_terms(Op op, Formula::Terms left, const Formula::Terms& right) {
  constexpr size_t kMostProducts = 256;
  if (op != Op::mul) {
    for (const auto& [factors, coefficient] : right)
      left[factors] += op == Op::add ? coefficient : -coefficient;
    return left;
  }
  if (left.size() * right.size() > kMostProducts) return std::nullopt;
  Formula::Terms product;
  for (const auto& [first, first_coefficient] : left) {
    for (const auto& [second, second_coefficient] : right) {
      if (!is_exact(static_cast<double>(first_coefficient) * static_cast<double>(second_coefficient)))
        return std::nullopt;
      std::vector<int> factors;
      std::ranges::merge(first, second, std::back_inserter(factors));
      product[factors] += first_coefficient * second_coefficient;
    }
  }
  return product;
}

}  // namespace

double Size::lowest() const { return algebra->bounds_[algebra->resolved(id)].lowest; }
double Size::highest() const { return algebra->bounds_[algebra->resolved(id)].highest; }
bool Size::is_on_device() const { return algebra->is_on_device_[algebra->resolved(id)]; }
bool Size::operator==(Size other) const { return algebra->resolved(id) == algebra->resolved(other.id); }

std::optional<Scalar> Size::constant() const {
  const int place = algebra->resolved(id);
  const Formula& formula = algebra->formulas_[place];
  if (algebra->bounds_[place].lowest < algebra->bounds_[place].highest) return std::nullopt;
  if (formula.kind == Formula::Kind::real) return Scalar{.real = std::bit_cast<double>(formula.number)};
  if (formula.kind != Formula::Kind::polynomial || formula.terms.size() > 1) return std::nullopt;
  if (formula.terms.empty()) return Scalar{};
  const auto& [factors, coefficient] = *formula.terms.begin();
  return factors.empty() ? std::optional(Scalar{.integer = coefficient}) : std::nullopt;
}

Size SizeAlgebra::add(const Formula& formula, Bounds bounds) {
  const auto [entry, is_new] = ids_.try_emplace(formula, formulas_.size());
  if (is_new) {
    formulas_.push_back(formula);
    bounds_.push_back(bounds);
    is_on_device_.push_back(
        formula.kind == Formula::Kind::count ||
        std::ranges::any_of(parts_of(formula), [&](int part) -> bool { return is_on_device_[part]; }));
  }
  return {this, entry->second};
}

Size SizeAlgebra::integer(int64_t number) {
  const auto [entry, is_new] = integers_.try_emplace(number);
  const auto bound = static_cast<double>(number);
  if (is_new) entry->second = add({.terms = number == 0 ? Terms() : Terms{{{}, number}}}, {bound, bound}).id;
  return {this, entry->second};
}

Size SizeAlgebra::constant(Scalar number, DType dtype) {
  if (!is_float(dtype)) return integer(number.integer);
  return add({.kind = Formula::Kind::real, .number = std::bit_cast<int64_t>(number.real)},
             {number.real, number.real});
}

Size SizeAlgebra::symbol(int number, Bucket bucket) {
  if (bucket.lowest == bucket.highest) return integer(bucket.lowest);
  const Size size = add({.kind = Formula::Kind::symbol, .number = number},
                        {static_cast<double>(bucket.lowest), static_cast<double>(bucket.highest)});
  if (bucket.is_firm) firm_.insert(size.id);
  return size;
}

Size SizeAlgebra::count(int number, int64_t most) {
  return add({.kind = Formula::Kind::count, .number = number}, {0, static_cast<double>(most)});
}

void SizeAlgebra::replace(Size symbol_or_count, Size known) {
  const int replacement = resolved(known.id);
  replacements_[symbol_or_count.id] = replacement;
  resolved_.clear();
}

std::set<int> SizeAlgebra::counts_in(const Sizes& sizes) {
  std::set<int> counts, seen;
  std::vector<int> pending;
  for (const Size size : sizes) pending.push_back(resolved(size.id));
  while (!pending.empty()) {
    const int id = pending.back();
    pending.pop_back();
    if (!is_on_device_[id] || !seen.insert(id).second) continue;
    if (formulas_[id].kind == Formula::Kind::count) counts.insert(static_cast<int>(formulas_[id].number));
    std::ranges::copy(parts_of(formulas_[id]), std::back_inserter(pending));
  }
  return counts;
}

int SizeAlgebra::resolved(int id) {
  if (replacements_.empty() || bounds_[id].lowest == bounds_[id].highest) return id;
  if (const auto known = resolved_.find(id); known != resolved_.end()) return known->second;
  const Formula formula = formulas_[id];
  std::optional<Size> rebuilt;
  if (const auto replacement = replacements_.find(id); replacement != replacements_.end()) {
    rebuilt = Size{this, resolved(replacement->second)};
  } else if (std::ranges::all_of(parts_of(formula), [&](int part) { return resolved(part) == part; })) {
    rebuilt = Size{this, id};
  } else if (formula.kind == Formula::Kind::function) {
    Sizes operands;
    for (const int operand : formula.operands) operands.push_back({this, operand});
    rebuilt = apply(formula.op, formula.operand_type, formula.dtype, operands);
  } else {
    rebuilt = integer(0);
    for (const auto& [factors, coefficient] : formula.terms) {
      Size term = integer(coefficient);
      for (const int factor : factors) term = term * Size{this, factor};
      rebuilt = *rebuilt + term;
    }
  }
  return resolved_[id] = rebuilt ? rebuilt->id : id;
}

SizeAlgebra::Terms SizeAlgebra::terms_of(Size size) {
  const int id = resolved(size.id);
  return formulas_[id].kind == Formula::Kind::polynomial ? formulas_[id].terms : Terms{{{id}, 1}};
}

std::optional<Size> SizeAlgebra::polynomial(Terms terms) {
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  Bounds sum = {0, 0};
  for (const auto& [factors, coefficient] : terms) {
    if (terms.size() == 1 && factors.size() == 1 && coefficient == 1) return Size{this, factors[0]};
    Bounds term = {static_cast<double>(coefficient), static_cast<double>(coefficient)};
    for (const int factor : factors) {
      const auto [low, high] = bounds_[factor];
      const auto [least, most] =
          std::minmax({term.lowest * low, term.lowest * high, term.highest * low, term.highest * high});
      term = {least, most};
    }
    if (!is_exact(term.lowest) || !is_exact(term.highest)) return std::nullopt;
    sum = {sum.lowest + term.lowest, sum.highest + term.highest};
  }
  return add({.terms = std::move(terms)}, sum);
}

std::optional<Size> SizeAlgebra::other_factor(Size product, Size factor) {
  if (product == factor) return integer(1);
  const Terms below = terms_of(factor);
  if (below.size() != 1) return std::nullopt;
  const auto& [common, scale] = *below.begin();
  Terms terms;
  for (const auto& [factors, coefficient] : terms_of(product)) {
    if (coefficient % scale != 0 || !std::ranges::includes(factors, common)) return std::nullopt;
    std::vector<int> rest;
    std::ranges::set_difference(factors, common, std::back_inserter(rest));
    terms[rest] = coefficient / scale;
  }
  return polynomial(terms);
}

// What a constant divides is taken out, so that (h - 1) / 2 + 1 and (h + 1) / 2 are one formula.
std::optional<Size> SizeAlgebra::quotient(Size dividend, Size divisor) {
  if (const auto exact = divisor.lowest() > 0 ? other_factor(dividend, divisor) : std::nullopt) return exact;
  if (divisor.varies() || divisor.lowest() <= 0 || dividend.lowest() < 0)
    return function(Op::div, DType::i64, DType::i64, {dividend, divisor});
  const int64_t scale = divisor.constant()->integer;
  Terms whole;
  for (const auto& [factors, coefficient] : terms_of(dividend)) {
    if (factors.empty() || coefficient % scale == 0)
      whole[factors] = coefficient / scale - (coefficient % scale < 0 ? 1 : 0);
  }
  Size taken = polynomial(whole).value_or(integer(0));
  if ((dividend - taken * scale).lowest() < 0) taken = integer(0);
  const std::optional<Size> rest =
      function(Op::div, DType::i64, DType::i64, {dividend - taken * scale, divisor});
  return rest ? std::optional(taken + *rest) : std::nullopt;
}

bool SizeAlgebra::is_minimum_within(Size size, Size bound) {
  const Formula formula = formula_of(size);
  const auto is_within = [&](int id) {
    return Size{this, id} == bound || is_minimum_within({this, id}, bound);
  };
  return formula.kind == Formula::Kind::function && formula.op == Op::min &&
         std::ranges::any_of(formula.operands, is_within);
}

std::optional<Size> SizeAlgebra::integer_function(Op op, const Sizes& operands) {
  const Size left = operands.front(), right = operands.back();
  if (op == Op::neg) return integer_function(Op::sub, {integer(0), left});
  if (op == Op::abs && left.lowest() >= 0) return left;
  if (op == Op::div) return quotient(left, right);
  if (op == Op::rem && right.lowest() > 0 && other_factor(left, right)) return integer(0);
  if (op == Op::add || op == Op::sub || op == Op::mul) {
    if (!is_exact(std::max({-left.lowest(), left.highest(), -right.lowest(), right.highest()})))
      return std::nullopt;
    const std::optional<Terms> terms = combined_terms(op, terms_of(left), terms_of(right));
    return terms ? polynomial(*terms) : std::nullopt;
  }
  // A difference shows more than the bounds of each side do.
  const std::optional<Size> excess =
      operands.size() == 2 ? integer_function(Op::sub, operands) : std::nullopt;
  double low = excess ? excess->lowest() : left.lowest() - right.highest();
  double high = excess ? excess->highest() : left.highest() - right.lowest();
  if (is_minimum_within(left, right)) high = std::min(high, 0.0);
  if (is_minimum_within(right, left)) low = std::max(low, 0.0);
  if ((op == Op::min || op == Op::max) && (high <= 0 || low >= 0))
    return (high <= 0) == (op == Op::min) ? left : right;
  if (op == Op::less && (high < 0 || low >= 0)) return integer(high < 0 ? 1 : 0);
  if (op == Op::less_equal && (high <= 0 || low > 0)) return integer(high <= 0 ? 1 : 0);
  if (op == Op::equal && (high < 0 || low > 0 || left == right)) return integer(left == right ? 1 : 0);
  return function(op, DType::i64, DType::i64, operands);
}

// Most functions rise or fall with each operand, so their extremes lie at the corners of the operands'
// bounds.
std::optional<SizeAlgebra::Bounds> SizeAlgebra::bounds_of(const Formula& function) const {
  const Op op = function.op;
  const Bounds first = bounds_[function.operands.front()], last = bounds_[function.operands.back()];
  if (op == Op::equal) return Bounds{0, 1};
  if (op == Op::rem && first.lowest >= 0 && last.lowest > 0 && !is_float(function.dtype))
    return Bounds{0, std::min(first.highest, last.highest - 1)};
  constexpr Op kMonotonic[] = {Op::cast, Op::neg, Op::floor, Op::ceil,       Op::round,
                               Op::sqrt, Op::add, Op::sub,   Op::mul,        Op::div,
                               Op::min,  Op::max, Op::less,  Op::less_equal, Op::select};
  if (std::ranges::count(kMonotonic, op) == 0 || (op == Op::div && last.lowest <= 0 && last.highest >= 0))
    return std::nullopt;
  Bounds bounds = {HUGE_VAL, -HUGE_VAL};
  for (unsigned corner = 0; corner < 1U << function.operands.size(); ++corner) {
    std::array<Scalar, 3> operands;
    for (size_t i = 0; i < function.operands.size(); ++i) {
      const auto [low, high] = bounds_[function.operands[i]];
      const bool is_condition = op == Op::select && i == 0;
      operands[i] =
          Scalar::of(is_condition ? DType::i64 : function.operand_type, (corner >> i & 1) != 0 ? high : low);
    }
    const Scalar result = evaluate_scalar(op, function.operand_type, function.dtype, operands.data());
    const double value = convert(result, function.dtype, DType::f64).real;
    if (!is_exact(value)) return std::nullopt;
    bounds = {std::min(bounds.lowest, value), std::max(bounds.highest, value)};
  }
  return bounds;
}

std::optional<Size> SizeAlgebra::function(Op op, DType operand_type, DType dtype, const Sizes& operands) {
  Formula formula{.kind = Formula::Kind::function, .op = op, .operand_type = operand_type, .dtype = dtype};
  for (const Size operand : operands) formula.operands.push_back(resolved(operand.id));
  if (commutes(op)) std::ranges::sort(formula.operands);
  const std::optional<Bounds> bounds = bounds_of(formula);
  if (!bounds) return std::nullopt;
  return bounds->lowest == bounds->highest ? constant(Scalar::of(dtype, bounds->lowest), dtype)
                                           : add(formula, *bounds);
}

std::optional<Size> SizeAlgebra::as_integer(Size real) {
  constexpr double kLargestExactFloat = 1 << 24;
  if (const std::optional<Scalar> number = real.constant()) {
    const bool is_whole = is_exact(number->real) && number->real == std::floor(number->real);
    return is_whole ? std::optional(integer(static_cast<int64_t>(number->real))) : std::nullopt;
  }
  const Formula formula = formulas_[resolved(real.id)];
  const bool is_cast =
      formula.kind == Formula::Kind::function && formula.op == Op::cast && !is_float(formula.operand_type);
  if (!is_cast || is_half(formula.dtype) || std::max(-real.lowest(), real.highest()) >= kLargestExactFloat)
    return std::nullopt;
  return Size{this, formula.operands[0]};
}

std::optional<Size> SizeAlgebra::apply(Op op, DType operand_type, DType dtype, const Sizes& operands) {
  if (operand_type == DType::u64 || dtype == DType::u64) return std::nullopt;
  if (std::ranges::none_of(operands, &Size::varies)) {
    std::array<Scalar, 3> numbers;
    for (size_t i = 0; i < operands.size(); ++i) numbers[i] = operands[i].constant().value();
    return constant(evaluate_scalar(op, operand_type, dtype, numbers.data()), dtype);
  }
  if (op == Op::select && (!operands[0].varies() || operands[1] == operands[2]))
    return operands[operands[0].is(0) ? 2 : 1];
  const auto held_as = [](DType type) { return is_float(type) ? type : DType::i64; };
  std::optional<Size> result;
  if (op == Op::cast && dtype == DType::boolean && operand_type != DType::boolean) {
    if (operands[0].lowest() > 0) result = integer(1);
  } else if (op == Op::cast && !is_float(dtype) && is_float(operand_type) && as_integer(operands[0])) {
    result = as_integer(operands[0]);
  } else if (is_float(operand_type) || is_float(dtype)) {
    result = function(op, held_as(operand_type), held_as(dtype), operands);
  } else if (op == Op::cast) {
    result = operands[0];
  } else if (operand_type == DType::boolean && op == Op::bit_not) {
    result = integer(1) - operands[0];
  } else if (operand_type == DType::boolean && (op == Op::bit_and || op == Op::bit_or)) {
    result = integer_function(op == Op::bit_and ? Op::min : Op::max, operands);
  } else {
    result = integer_function(op, operands);
  }
  if (!result || is_float(dtype) || dtype == DType::boolean) return result;
  // An integer that could leave its type would wrap.
  const auto limit = [&](double infinity) {
    return static_cast<double>(Scalar::of(dtype, infinity).integer);
  };
  return result->lowest() >= limit(-HUGE_VAL) && result->highest() <= limit(HUGE_VAL) ? result : std::nullopt;
}

Size SizeAlgebra::of(Op op, const Sizes& operands) {
  const std::optional<Size> result = apply(op, DType::i64, DType::i64, operands);
  if (!result) throw NotPaddable{"a size has no useful bound"};
  return *result;
}

void SizeAlgebra::guard(Size condition) {
  if (condition.is(0)) fail(ErrorKind::invalid_model, "none of the sizes in the bucket fits");
  if (condition.is_on_device()) throw CountsNeeded{{condition}};
  if (condition.varies()) guards_.insert(resolved(condition.id));
}

bool SizeAlgebra::mentions(int id, int symbol) const {
  return id == symbol ||
         std::ranges::any_of(parts_of(formulas_[id]), [&](int part) { return mentions(part, symbol); });
}

// Solves for a symbol, if one stands alone. The one whose capacity that raises least is taken.
void SizeAlgebra::learn_equation(Size zero) {
  std::optional<std::pair<Size, Size>> best;
  const auto growth = [](const std::pair<Size, Size>& pair) {
    return pair.second.highest() - pair.first.highest();
  };
  for (const auto& [factors, coefficient] : terms_of(zero)) {
    if (factors.size() != 1 || std::abs(coefficient) != 1 ||
        formulas_[factors[0]].kind != Formula::Kind::symbol)
      continue;
    const Size symbol{this, factors[0]};
    const std::pair solved(symbol, symbol - zero * coefficient);
    const bool is_independent = !mentions(resolved(solved.second.id), symbol.id);
    if (firm_.contains(symbol.id) && growth(solved) != 0) continue;
    if (is_independent && solved.second.lowest() >= 1 && (!best || growth(solved) <= growth(*best)))
      best = solved;
  }
  if (best) replace(best->first, best->second);
}

Size SizeAlgebra::unify(Size left, Size right) {
  if (left == right) return left;
  guard(of(Op::equal, {left, right}));
  learn_equation(left - right);
  return !right.varies() || (left.varies() && right.highest() < left.highest()) ? right : left;
}

SizeProgram SizeAlgebra::program(const Sizes& slots, const std::vector<Sizes>& outputs) {
  SizeProgram program;
  std::map<int, int> places;
  const std::function<int(int)> place_of = [&](int id) {
    if (const auto known = places.find(id); known != places.end()) return known->second;
    if (is_on_device_[id]) throw NotPaddable{"a size that depends on data has no formula"};
    Formula formula = formulas_[id];
    for (int& operand : formula.operands) operand = place_of(operand);
    formula.terms.clear();
    for (const auto& [factors, coefficient] : formulas_[id].terms) {
      std::vector<int> placed = factors;
      for (int& factor : placed) factor = place_of(factor);
      formula.terms[placed] = coefficient;
    }
    program.formulas.push_back(std::move(formula));
    return places[id] = static_cast<int>(program.formulas.size()) - 1;
  };
  for (const int guard : guards_) program.guards.push_back(place_of(guard));
  for (const Size size : slots) program.slots.push_back(place_of(resolved(size.id)));
  for (const Sizes& extents : outputs) {
    program.outputs.emplace_back();
    for (const Size size : extents) program.outputs.back().push_back(place_of(resolved(size.id)));
  }
  return program;
}

Size operator+(Size left, Size right) { return left.algebra->of(Op::add, {left, right}); }
Size operator-(Size left, Size right) { return left.algebra->of(Op::sub, {left, right}); }
Size operator*(Size left, Size right) { return left.algebra->of(Op::mul, {left, right}); }
Size operator/(Size left, Size right) { return left.algebra->of(Op::div, {left, right}); }

Shape capacities_of(const Sizes& sizes) {
  Shape shape(sizes.size());
  std::ranges::transform(sizes, shape.begin(), &Size::capacity);
  return shape;
}

}  // namespace outpace::onnx
