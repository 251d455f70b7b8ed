// Identities of the scalar functions. The canonical form has a constant as the second operand, no
// subtraction of one, and after a sum no division by one and a scale before a shift.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Larger constants may be there to overflow or to round, as in (x + 2^23) - 2^23.
constexpr double kLargestMergeable = 1 << 20;

template <bool kAllowsZero>
bool has_ordinary_sizes(const Tensor& tensor) {
  const auto is_ordinary = [](double number) {
    const double size = std::abs(number);
    return (size >= std::numeric_limits<float>::min() && size <= kLargestMergeable) ||
           (kAllowsZero && size == 0);
  };
  const Tensor numbers = tensor.converted(tensor.dtype() == DType::f64 ? DType::f64 : DType::f32);
  return numbers.dtype() == DType::f64
             ? std::ranges::all_of(std::span(numbers.data<double>(), numbers.size()), is_ordinary)
             : std::ranges::all_of(std::span(numbers.data<float>(), numbers.size()), is_ordinary);
}

// Whether every element is known to be of ordinary size. Zero counts only if `allow_zero`.
bool is_moderate(Rewrite& rewrite, Value constant, bool allow_zero) {
  if (rewrite.is_left_to_run_time(constant)) return false;
  return allow_zero ? rewrite.satisfies(compact(constant), "ordinary or zero", has_ordinary_sizes<true>)
                    : rewrite.satisfies(compact(constant), "ordinary", has_ordinary_sizes<false>);
}

bool has_constant_second(Rewrite& rewrite, Value value, Op op) {
  return is_map(value, op) && is_float(value.dtype()) && rewrite.is_constant(value.input(1));
}

// What a value is computed from by views, and by maps with a constant.
Value source_of(Rewrite& rewrite, Value value) {
  constexpr int kMostLinks = 12;
  for (int link = 0; link < kMostLinks; ++link) {
    const auto by_constant = [&](Op op) { return has_constant_second(rewrite, value, op); };
    if (!is_view(value.kind()) && !by_constant(Op::add) && !by_constant(Op::mul) && !by_constant(Op::div))
      break;
    value = value.input(0);
  }
  return value;
}

bool is_product(Value value) { return value.kind() == Kind::conv || value.kind() == Kind::matmul; }

// ONNX fixes every bit of plain arithmetic, and leaves the order of a sum open. So constants are regrouped
// only after a sum, whose last bits are uncertain anyway, and never in 16 bits, where those are too much.
bool may_regroup(Rewrite& rewrite, Value root) {
  if (size_of(root.dtype()) < 4) return false;
  const Value source = source_of(rewrite, root);
  const bool is_sum = source.kind() == Kind::reduce && source.node().as<Reduce>().op == Op::add;
  return (is_sum || is_product(source)) && !rewrite.must_round_as_written();
}

Proposal constant_operand_last(Rewrite& rewrite, Value root) {
  if (!commutes(attributes_of<Op>(root))) return std::nullopt;
  if (!rewrite.is_constant(root.input(0))) return std::nullopt;
  return remap(root, {root.input(1), root.input(0)});
}

std::optional<double> neutral_operand(Op op, DType type) {
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::bit_or:
    case Op::bit_xor: return 0;
    case Op::mul:
    case Op::div:
    case Op::pow: return 1;
    case Op::bit_and: return type == DType::boolean ? std::optional(1.0) : std::nullopt;
    case Op::max: return -kInfinity;
    case Op::min: return kInfinity;
    default: return std::nullopt;
  }
}

Proposal neutral_element(Rewrite& rewrite, Value root) {
  const std::optional<double> neutral = neutral_operand(attributes_of<Op>(root), root.dtype());
  if (!neutral || number_of(root.input(1)) != neutral) return std::nullopt;
  // -0 + 0 is 0, and a division tells the two apart.
  if (neutral == 0.0 && is_float(root.dtype()) && rewrite.must_round_as_written()) return std::nullopt;
  return root.input(0);
}

Proposal double_negation(Rewrite& /*rewrite*/, Value root) {
  for (const Op op : {Op::neg, Op::bit_not}) {
    if (is_map(root, op) && is_map(root.input(0), op)) return root.input(0).input(0);
  }
  return std::nullopt;
}

Proposal subtract_constant(Rewrite& rewrite, Value root) {
  if (!has_constant_second(rewrite, root, Op::sub)) return std::nullopt;
  return root.input(0) + -compact(root.input(1));
}

Proposal divide_by_constant(Rewrite& rewrite, Value root) {
  if (!has_constant_second(rewrite, root, Op::div)) return std::nullopt;
  // 41 * (1 / 41) is below one, but the reciprocal of a power of two is exact.
  int exponent = 0;
  const bool is_exact = std::abs(std::frexp(number_of(root.input(1)).value_or(0), &exponent)) == 0.5;
  if (is_exact ? size_of(root.dtype()) < 4 : !may_regroup(rewrite, root)) return std::nullopt;
  const Value reciprocal = 1.0 / compact(root.input(1));
  if (!is_moderate(rewrite, reciprocal, false)) return std::nullopt;
  // A formula that is recognized in this same sweep needs to see the number.
  const bool is_number = element_count_of(reciprocal) == 1;
  return root.input(0) * (is_number ? root.builder->constant(rewrite.fold(reciprocal)) : reciprocal);
}

// pow(x, 0.5). Unlike the square root, it is positive for -0 and -infinity. Norms look for this spelling.
Value half_power(Value x) {
  const Value is_negative = map(Op::less, {x, filled_like(x, 0)});
  const Value is_finite = map(Op::less, {filled_like(x, -kInfinity), x});
  return map(Op::sqrt, {select(map(Op::bit_and, {is_negative, is_finite}), x, map(Op::abs, {x}))});
}

Proposal small_power(Rewrite& /*rewrite*/, Value root) {
  const Value x = root.input(0);
  const std::optional<double> exponent = number_of(root.input(1));
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_float(root.dtype())) return std::nullopt;
  if (exponent == -1) return 1.0 / x;
  if (exponent == 0.5) return half_power(x);
  if (exponent == -0.5) return 1.0 / half_power(x);
  return std::nullopt;
}

// Whether `wide` holds every value of `narrow` and converts onward as `narrow` would.
bool widens(DType narrow, DType wide) {
  if (narrow == DType::boolean) return true;
  if (is_float(narrow) != is_float(wide) || size_of(wide) <= size_of(narrow)) return false;
  return is_float(wide) || is_signed_integer(wide) || !is_signed_integer(narrow);
}

Proposal needless_cast(Rewrite& /*rewrite*/, Value root) {
  const Value x = root.input(0);
  if (x.dtype() == root.dtype()) return x;
  if (!is_map(x, Op::cast) || !widens(x.input(0).dtype(), x.dtype())) return std::nullopt;
  return cast(x.input(0), root.dtype());
}

Proposal known_select(Rewrite& /*rewrite*/, Value root) {
  const Value condition = root.input(0), if_true = root.input(1), if_false = root.input(2);
  if (if_true == if_false) return if_true;
  if (const std::optional<double> known = number_of(condition)) return *known != 0 ? if_true : if_false;
  if (is_map(condition, Op::bit_not)) return select(condition.input(0), if_false, if_true);
  return std::nullopt;
}

// op(first, second) as one constant, unless that would be larger than both or of an extreme size.
Proposal merged_constant(Rewrite& rewrite, Op op, Value first, Value second, bool allow_zero) {
  const Value merged = compact(combine(op, first, second));
  const int64_t larger = std::max(element_count_of(compact(first)), element_count_of(compact(second)));
  if (element_count_of(merged) > larger) return std::nullopt;
  for (const Value constant : {first, second, merged}) {
    if (!is_moderate(rewrite, constant, allow_zero)) return std::nullopt;
  }
  return merged;
}

// Merging shifts changes what cancels: (x + 1) + 1e-8 is 1e-8 at -1, where x + (1 + 1e-8) is 0. So it is done
// only for the biases of a product's channels, whose sums have rounding errors of that size anyway.
bool is_bias(Rewrite& rewrite, Value sum) {
  return !number_of(sum.input(1)) && is_product(source_of(rewrite, sum));
}

// (x * a) * b loses an operation, and after a product so do (x + a) + b and (x * a + b) * c.
Proposal merge_scales_and_shifts(Rewrite& rewrite, Value root) {
  const bool scales = has_constant_second(rewrite, root, Op::mul);
  if (!scales && !has_constant_second(rewrite, root, Op::add)) return std::nullopt;
  const Op op = scales ? Op::mul : Op::add;
  const Value inner = root.input(0), outer = root.input(1);
  if (inner.kind() != Kind::map || !may_regroup(rewrite, root) || !rewrite.has_one_use(inner))
    return std::nullopt;
  if (is_map(inner, Op::add) && !is_bias(rewrite, inner)) return std::nullopt;
  if (has_constant_second(rewrite, inner, op)) {
    if (!scales && number_of(outer)) return std::nullopt;
    const Proposal merged = merged_constant(rewrite, op, inner.input(1), outer, !scales);
    return merged ? Proposal(map(op, {inner.input(0), *merged})) : std::nullopt;
  }
  if (!scales || !has_constant_second(rewrite, inner, Op::add)) return std::nullopt;
  const Value scaled = inner.input(0);
  if (!has_constant_second(rewrite, scaled, Op::mul) || !rewrite.has_one_use(scaled)) return std::nullopt;
  const Proposal scale = merged_constant(rewrite, Op::mul, scaled.input(1), outer, false);
  const Proposal shift = merged_constant(rewrite, Op::mul, inner.input(1), outer, true);
  return scale && shift ? Proposal(scaled.input(0) * *scale + *shift) : std::nullopt;
}

Proposal reduce_over_one_element(Rewrite& /*rewrite*/, Value root) {
  const Value x = root.input(0);
  auto [op, axes] = attributes_of<Reduce>(root);
  if (std::erase_if(axes, [&](int axis) { return x.extent(axis) == 1; }) == 0) return std::nullopt;
  return axes.empty() ? x : reduce(op, x, axes);
}

// A product over one element needs no tensor cores, which would round the positions of a rotary embedding.
// A sum starts from zero, and so is never -0.
Proposal outer_product(Rewrite& /*rewrite*/, Value root) {
  if (root.input(0).extent(-1) != 1 || is_byte(root.input(0).dtype()) || root.node().inputs.size() > 2)
    return std::nullopt;
  return root.input(0) * root.input(1) + 0.0;
}

}  // namespace

Family algebra_rules() {
  return {"algebra",
          {{"constant-operand-last", constant_operand_last, Roots(Kind::map)},
           {"neutral-element", neutral_element, Roots(Kind::map)},
           {"double-negation", double_negation, Roots(Op::neg, Op::bit_not)},
           {"subtract-constant", subtract_constant, Roots(Op::sub)},
           {"divide-by-constant", divide_by_constant, Roots(Op::div)},
           {"small-power", small_power, Roots(Op::pow)},
           {"needless-cast", needless_cast, Roots(Op::cast)},
           {"known-select", known_select, Roots(Op::select)},
           {"merge-scales-and-shifts", merge_scales_and_shifts, Roots(Op::add, Op::mul)},
           {"reduce-over-one-element", reduce_over_one_element, Roots(Kind::reduce)},
           {"outer-product", outer_product, Roots(Kind::matmul)}}};
}

}  // namespace outpace::passes
