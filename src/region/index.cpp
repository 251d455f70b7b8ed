#include "region/index.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/error.h"

namespace outpace {
namespace {

int64_t floor_div(int64_t value, int64_t divisor) { return value / divisor - (value % divisor < 0 ? 1 : 0); }

int order_of(int64_t left, int64_t right) { return left < right ? -1 : (left > right ? 1 : 0); }

int compare_atoms(const Atom& left, const Atom& right) {
  if (&left == &right) return 0;
  if (left.kind != right.kind) return left.kind < right.kind ? -1 : 1;
  if (left.id != right.id) return order_of(left.id, right.id);
  if (left.divisor != right.divisor) return order_of(left.divisor, right.divisor);
  return compare(left.operand, right.operand);
}

bool is_leaf(const Atom& atom) { return atom.kind == Atom::Kind::variable || atom.kind == Atom::Kind::value; }

}  // namespace

struct IndexAlgebra {
  // index == factor * high + low
  struct Split {
    Index high, low;
    int64_t factor;
  };

  static Index of(const Index::Term& term) {
    Index index;
    if (term.coefficient != 0) index.terms_.push_back(term);
    return index;
  }

  static Index of(Atom atom) {
    if (atom.min == atom.max) return atom.min;
    return of({std::make_shared<const Atom>(std::move(atom)), 1});
  }

  // left + right * factor, for a factor other than zero.
  static Index merged(const Index& left, const Index& right, int64_t factor = 1) {
    Index sum(left.constant_ + right.constant_ * factor);
    sum.terms_.reserve(left.terms_.size() + right.terms_.size());
    auto a = left.terms_.begin();
    auto b = right.terms_.begin();
    while (a != left.terms_.end() || b != right.terms_.end()) {
      const int order = a == left.terms_.end()    ? 1
                        : b == right.terms_.end() ? -1
                                                  : compare_atoms(*a->atom, *b->atom);
      Index::Term term = order <= 0 ? *a++ : Index::Term{b->atom, 0};
      if (order >= 0) term.coefficient += (b++)->coefficient * factor;
      if (term.coefficient != 0) sum.terms_.push_back(std::move(term));
    }
    return sum;
  }

  static int64_t coefficient_of(const Index& index, const Atom& atom) {
    for (const auto& term : index.terms_) {
      if (compare_atoms(*term.atom, atom) == 0) return term.coefficient;
    }
    return 0;
  }

  // Joins x % c with x / c into x, and with x / c % d into x % (c * d). This undoes a reshape.
  static Index recombined(Index sum) {
    if (sum.terms_.size() < 2) return sum;
    for (const auto& term : sum.terms_) {
      const Atom& low = *term.atom;
      if (low.kind != Atom::Kind::remainder) continue;
      const Index quotient = low.operand / low.divisor;
      if (quotient.terms_.size() != 1 || quotient.terms_[0].coefficient != 1) continue;
      const Atom& high = *quotient.terms_[0].atom;
      const int64_t weight = term.coefficient * low.divisor;
      const Index rest = merged(sum, of(term) * -1);
      if (coefficient_of(rest, high) == weight) {
        return merged(rest, quotient * -weight) + low.operand * term.coefficient;
      }
      for (const auto& other : rest.terms_) {
        const Atom& middle = *other.atom;
        if (middle.kind != Atom::Kind::remainder || other.coefficient != weight) continue;
        if (coefficient_of(middle.operand, high) != 1) continue;
        const Index whole = low.operand + (middle.operand - quotient) * low.divisor;
        return merged(rest, of(other) * -1) + whole % (low.divisor * middle.divisor) * term.coefficient;
      }
    }
    return sum;
  }

  // Succeeds if what is not a multiple of `factor` stays within [0, factor).
  static std::optional<Split> split_exactly(const Index& index, int64_t factor) {
    Split split{0, index.constant_, factor};
    for (const auto& term : index.terms_) {
      if (term.coefficient % factor == 0) {
        split.high.terms_.push_back({term.atom, term.coefficient / factor});
      } else {
        split.low.terms_.push_back(term);
      }
    }
    const int64_t carry = floor_div(split.low.min(), factor);
    if (carry != floor_div(split.low.max(), factor)) return std::nullopt;
    split.high.constant_ = carry;
    split.low.constant_ -= carry * factor;
    return split;
  }

  // An exact split by the largest factor of `divisor` (or any factor, if it is zero) that allows one.
  static std::optional<Split> split_by_factor(const Index& index, int64_t divisor) {
    std::vector<int64_t> sizes;
    sizes.reserve(index.terms_.size());
    for (const auto& term : index.terms_) sizes.push_back(std::abs(term.coefficient));
    std::sort(sizes.rbegin(), sizes.rend());
    int64_t factor = divisor;
    for (const int64_t size : sizes) {
      factor = std::gcd(factor, size);
      if (factor == 1) break;
      if (auto split = split_exactly(index, factor)) return split;
    }
    return std::nullopt;
  }

  // Leaves every coefficient of `low`, and its constant, in [0, divisor).
  static Split split_coefficients(const Index& index, int64_t divisor) {
    const int64_t carry = floor_div(index.constant_, divisor);
    Split split{carry, index.constant_ - carry * divisor, divisor};
    for (const auto& term : index.terms_) {
      const int64_t whole = floor_div(term.coefficient, divisor), part = term.coefficient - whole * divisor;
      if (whole != 0) split.high.terms_.push_back({term.atom, whole});
      if (part != 0) split.low.terms_.push_back({term.atom, part});
    }
    return split;
  }

  static const Atom* sole_atom(const Index& index) {
    return index.terms_.size() == 1 && index.terms_[0].coefficient == 1 ? index.terms_[0].atom.get()
                                                                        : nullptr;
  }

  static Index quotient(const Index& index, int64_t divisor) {
    if (auto split = split_exactly(index, divisor)) return split->high;
    if (auto split = split_by_factor(index, divisor)) return split->high / (divisor / split->factor);
    const auto [high, low, factor] = split_coefficients(index, divisor);
    if (!(high == 0)) return high + low / divisor;
    if (const Atom* atom = sole_atom(low)) {
      if (atom->kind == Atom::Kind::quotient) {
        return (atom->operand + low.constant_ * atom->divisor) / (atom->divisor * divisor);
      }
      if (atom->kind == Atom::Kind::remainder && low.constant_ == 0 && atom->divisor % divisor == 0) {
        return atom->operand / divisor % (atom->divisor / divisor);
      }
    }
    return of(Atom{Atom::Kind::quotient, 0, low, divisor, low.min() / divisor, low.max() / divisor});
  }

  static Index remainder(const Index& index, int64_t divisor) {
    if (auto split = split_exactly(index, divisor)) return split->low;
    if (auto split = split_by_factor(index, divisor)) {
      return merged(split->high % (divisor / split->factor) * split->factor, split->low);
    }
    const auto [high, low, factor] = split_coefficients(index, divisor);
    if (!(high == 0)) return low % divisor;
    const Atom* atom = sole_atom(low);
    if (atom != nullptr && atom->kind == Atom::Kind::remainder && atom->divisor % divisor == 0) {
      return (atom->operand + low.constant_) % divisor;
    }
    return of(Atom{Atom::Kind::remainder, 0, low, divisor, 0, divisor - 1});
  }
};

Index Index::variable(int id, int64_t extent) {
  return IndexAlgebra::of(Atom{Atom::Kind::variable, id, 0, 1, 0, std::max<int64_t>(extent - 1, 0)});
}

Index Index::value(int instruction, int64_t extent) {
  return IndexAlgebra::of(Atom{Atom::Kind::value, instruction, 0, 1, 0, std::max<int64_t>(extent - 1, 0)});
}

int64_t Index::min() const {
  int64_t total = constant_;
  for (const auto& [atom, coefficient] : terms_)
    total += coefficient * (coefficient > 0 ? atom->min : atom->max);
  return total;
}

int64_t Index::max() const {
  int64_t total = constant_;
  for (const auto& [atom, coefficient] : terms_)
    total += coefficient * (coefficient > 0 ? atom->max : atom->min);
  return total;
}

bool Index::is_affine() const {
  return std::all_of(terms_.begin(), terms_.end(),
                     [](const Term& term) { return term.atom->kind == Atom::Kind::variable; });
}

int64_t Index::coefficient(int variable) const {
  for (const auto& term : terms_) {
    if (term.atom->kind == Atom::Kind::variable && term.atom->id == variable) return term.coefficient;
  }
  return 0;
}

bool Index::is_multiple_of(int64_t factor) const {
  return constant_ % factor == 0 && std::all_of(terms_.begin(), terms_.end(), [&](const Term& term) {
           return term.coefficient % factor == 0;
         });
}

int Index::division_count() const {
  int count = 0;
  for (const auto& term : terms_) {
    if (!is_leaf(*term.atom)) count += 1 + term.atom->operand.division_count();
  }
  return count;
}

void Index::for_each_leaf(const std::function<void(const Atom&)>& visit) const {
  for (const auto& term : terms_) {
    if (is_leaf(*term.atom)) {
      visit(*term.atom);
    } else {
      term.atom->operand.for_each_leaf(visit);
    }
  }
}

bool Index::uses_variable(int id) const {
  bool used = false;
  for_each_leaf([&](const Atom& atom) { used |= atom.kind == Atom::Kind::variable && atom.id == id; });
  return used;
}

Index Index::substitute(const std::function<Index(const Atom&)>& leaf) const {
  Index sum(constant_);
  for (const auto& [atom, coefficient] : terms_) {
    Index part = is_leaf(*atom) ? leaf(*atom) : atom->operand.substitute(leaf);
    if (atom->kind == Atom::Kind::quotient) part = part / atom->divisor;
    if (atom->kind == Atom::Kind::remainder) part = part % atom->divisor;
    sum = IndexAlgebra::merged(sum, part, coefficient);
  }
  return IndexAlgebra::recombined(std::move(sum));
}

int64_t Index::evaluate(const std::function<int64_t(const Atom&)>& leaf) const {
  int64_t total = constant_;
  for (const auto& [atom, coefficient] : terms_) {
    int64_t part = is_leaf(*atom) ? leaf(*atom) : atom->operand.evaluate(leaf);
    if (atom->kind == Atom::Kind::quotient) part /= atom->divisor;
    if (atom->kind == Atom::Kind::remainder) part %= atom->divisor;
    total += coefficient * part;
  }
  return total;
}

Index::Span Index::span_over(std::span<const Span> variables) const {
  Span total = {constant_, constant_};
  for (const auto& [atom, coefficient] : terms_) {
    Span part = is_leaf(*atom) ? variables[atom->id] : atom->operand.span_over(variables);
    const int64_t divisor = atom->divisor;
    if (atom->kind == Atom::Kind::quotient) part = {part.first / divisor, part.last / divisor};
    if (atom->kind == Atom::Kind::remainder) {
      const bool wraps = part.first < 0 || part.first / divisor != part.last / divisor;
      part = wraps ? Span{0, divisor - 1} : Span{part.first % divisor, part.last % divisor};
    }
    total.first += coefficient * (coefficient > 0 ? part.first : part.last);
    total.last += coefficient * (coefficient > 0 ? part.last : part.first);
  }
  return total;
}

Index operator+(const Index& left, const Index& right) {
  return IndexAlgebra::recombined(IndexAlgebra::merged(left, right));
}

Index operator-(const Index& left, const Index& right) {
  return IndexAlgebra::recombined(IndexAlgebra::merged(left, right, -1));
}

Index operator*(const Index& index, int64_t factor) {
  if (factor == 0) return 0;
  Index product = index;
  product.constant_ *= factor;
  for (auto& term : product.terms_) term.coefficient *= factor;
  return product;
}

Index operator/(const Index& index, int64_t divisor) {
  ensure(divisor > 0, "a divisor is positive");
  return divisor == 1 ? index : IndexAlgebra::quotient(index, divisor);
}

Index operator%(const Index& index, int64_t divisor) {
  ensure(divisor > 0, "a divisor is positive");
  return IndexAlgebra::remainder(index, divisor);
}

int compare(const Index& left, const Index& right) {
  if (left.constant_ != right.constant_) return order_of(left.constant_, right.constant_);
  if (left.terms_.size() != right.terms_.size()) return left.terms_.size() < right.terms_.size() ? -1 : 1;
  for (size_t i = 0; i < left.terms_.size(); ++i) {
    if (const int order = compare_atoms(*left.terms_[i].atom, *right.terms_[i].atom)) return order;
    if (const int order = order_of(left.terms_[i].coefficient, right.terms_[i].coefficient)) return order;
  }
  return 0;
}

void require_non_negative(Guard& guard, const Index& index) {
  if (index.min() >= 0) return;
  if (auto split = IndexAlgebra::split_by_factor(index, 0)) return require_non_negative(guard, split->high);
  if (std::find(guard.begin(), guard.end(), index) == guard.end()) guard.push_back(index);
}

void require_within(Guard& guard, const Index& index, int64_t extent) {
  require_non_negative(guard, index);
  require_non_negative(guard, Index(extent - 1) - index);
}

bool never_holds(const Guard& guard) {
  return std::any_of(guard.begin(), guard.end(), [](const Index& index) { return index.max() < 0; });
}

std::string to_string(const Index& index) {
  std::string text;
  for (const auto& [atom, coefficient] : index.terms()) {
    text += coefficient < 0 ? (text.empty() ? "-" : " - ") : (text.empty() ? "" : " + ");
    if (is_leaf(*atom)) {
      text += fmt::format("{}{}", atom->kind == Atom::Kind::variable ? 'i' : 'v', atom->id);
    } else {
      text += fmt::format("({}){}{}", to_string(atom->operand),
                          atom->kind == Atom::Kind::quotient ? '/' : '%', atom->divisor);
    }
    if (std::abs(coefficient) != 1) text += fmt::format("*{}", std::abs(coefficient));
  }
  if (text.empty()) return std::to_string(index.constant());
  if (index.constant() != 0)
    text += fmt::format(" {} {}", index.constant() < 0 ? '-' : '+', std::abs(index.constant()));
  return text;
}

}  // namespace outpace
