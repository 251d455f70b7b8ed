#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace outpace {

struct Atom;

// An integer expression in canonical form: a constant plus multiples of atoms. Equal forms compare
// equal, and division and remainder simplify by the ranges of their operands.
class Index {
 public:
  struct Term {
    std::shared_ptr<const Atom> atom;
    int64_t coefficient;
  };

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Index variable(int id, int64_t extent);        // a loop's counter, in [0, extent)
  static Index value(int instruction, int64_t extent);  // an instruction's result, in [0, extent)

  int64_t constant() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }
  auto fingerprint_fields() const { return std::tie(terms_, constant_); }
  bool is_constant() const { return terms_.empty(); }
  int64_t min() const;
  int64_t max() const;

  bool is_affine() const;                   // every atom is a variable
  int64_t coefficient(int variable) const;  // outside any quotient or remainder
  bool is_multiple_of(int64_t factor) const;
  int division_count() const;

  // Calls `visit` with every variable and value, nested ones too.
  void for_each_leaf(const std::function<void(const Atom&)>& visit) const;
  bool uses_variable(int id) const;

  // Replaces every variable and value by what `leaf` returns for it, and simplifies.
  Index substitute(const std::function<Index(const Atom&)>& leaf) const;
  int64_t evaluate(const std::function<int64_t(const Atom&)>& leaf) const;

  // Bounds on its value while each variable stays within its own. It has no value atom.
  struct Span {
    int64_t first, last;
  };
  Span span_over(std::span<const Span> variables) const;

  friend Index operator+(const Index& left, const Index& right);
  friend Index operator-(const Index& left, const Index& right);
  friend Index operator*(const Index& index, int64_t factor);
  friend Index operator/(const Index& index, int64_t divisor);  // rounds down; divisor > 0
  friend Index operator%(const Index& index, int64_t divisor);  // in [0, divisor)
  friend int compare(const Index& left, const Index& right);
  bool operator==(const Index& other) const { return compare(*this, other) == 0; }
  bool operator<(const Index& other) const { return compare(*this, other) < 0; }

 private:
  friend struct IndexAlgebra;
  std::vector<Term> terms_;
  int64_t constant_;
};

// Atoms and their operands are never negative, so any rounding of division serves.
struct Atom {
  enum class Kind : uint8_t { variable, value, quotient, remainder };
  Kind kind;
  int id = 0;  // of a variable, or of the instruction behind a value
  Index operand;
  int64_t divisor = 1;
  int64_t min = 0, max = 0;
};

// Holds where every one of its expressions is zero or more. An empty guard always holds.
using Guard = std::vector<Index>;

// Adds the condition `index >= 0`, simplified, unless it is known to hold.
void require_non_negative(Guard& guard, const Index& index);
void require_within(Guard& guard, const Index& index, int64_t extent);
bool never_holds(const Guard& guard);

// Variables print as i0, i1... and values as v0, v1...
std::string to_string(const Index& index);

}  // namespace outpace
