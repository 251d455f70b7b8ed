#pragma once

#include <set>
#include <unordered_map>

#include "onnx/import/padding/buckets.h"
#include "onnx/import/padding/size_program.h"

namespace outpace::onnx {

class SizeAlgebra;

// A number that is known for each call, and of which the import knows a formula and bounds.
struct Size {
  SizeAlgebra* algebra = nullptr;
  int id = -1;

  double lowest() const;
  double highest() const;
  int64_t capacity() const { return static_cast<int64_t>(highest()); }
  std::optional<Scalar> constant() const;
  bool varies() const { return !constant(); }
  bool is_on_device() const;  // it depends on a count that the host has not read
  bool is(int64_t number) const { return !varies() && constant()->integer == number; }
  bool operator==(Size other) const;  // whether they are equal in every call, as far as the formulas show
};
using Sizes = std::vector<Size>;

// Thrown where the import cannot go on until the host has read the counts that these depend on.
struct CountsNeeded {
  Sizes sizes;
};

// Arithmetic on sizes, in a form in which equal polynomials are one formula. What the import needs and cannot
// prove becomes a guard, which the host checks for each call.
class SizeAlgebra {
 public:
  Size integer(int64_t number);
  Size constant(Scalar number, DType dtype);
  Size symbol(int number, Bucket bucket);
  Size count(int number, int64_t most);  // which may be zero
  void replace(Size symbol_or_count, Size known);
  std::set<int> counts_in(const Sizes& sizes);
  Formula formula_of(Size size) { return formulas_[resolved(size.id)]; }

  // Nothing if the result has no useful bounds. `operand_type` is that of the last operand.
  std::optional<Size> apply(Op op, DType operand_type, DType dtype, const Sizes& operands);
  // Of integers. It throws NotPaddable instead.
  Size of(Op op, const Sizes& operands);
  std::optional<Size> other_factor(Size product, Size factor);
  // The integer from which a real was made, if it was.
  std::optional<Size> as_integer(Size real);

  // Fails with ErrorKind::invalid_model if the condition holds in no call. It may throw CountsNeeded.
  void guard(Size condition);
  // Guards that the two are equal, and returns the one with the lower capacity.
  Size unify(Size left, Size right);

  // With the guards so far.
  SizeProgram program(const Sizes& slots, const std::vector<Sizes>& outputs);

 private:
  friend struct Size;
  using Terms = Formula::Terms;

  struct Bounds {
    double lowest, highest;
  };

  int resolved(int id);
  Size add(const Formula& formula, Bounds bounds);
  Terms terms_of(Size size);
  std::optional<Size> polynomial(Terms terms);
  std::optional<Size> integer_function(Op op, const Sizes& operands);
  std::optional<Size> quotient(Size dividend, Size divisor);
  std::optional<Size> function(Op op, DType operand_type, DType dtype, const Sizes& operands);
  std::optional<Bounds> bounds_of(const Formula& function) const;
  bool is_minimum_within(Size size, Size bound);
  bool mentions(int id, int symbol) const;
  void learn_equation(Size zero);

  std::vector<Formula> formulas_;
  std::vector<Bounds> bounds_;
  std::vector<bool> is_on_device_;
  std::map<Formula, int> ids_;
  std::unordered_map<int64_t, int> integers_;
  std::set<int> guards_, firm_;
  // A guard may say what a symbol is in terms of others. Formulas are then rebuilt without it, on demand.
  std::unordered_map<int, int> replacements_, resolved_;
};

Size operator+(Size left, Size right);
Size operator-(Size left, Size right);
Size operator*(Size left, Size right);
Size operator/(Size left, Size right);  // toward zero
inline Size operator+(Size left, int64_t right) { return left + left.algebra->integer(right); }
inline Size operator-(Size left, int64_t right) { return left + -right; }
inline Size operator*(Size left, int64_t right) { return left * left.algebra->integer(right); }
inline Size operator/(Size left, int64_t right) { return left / left.algebra->integer(right); }
inline Size least(Size left, Size right) { return left.algebra->of(Op::min, {left, right}); }
inline Size greatest(Size left, Size right) { return left.algebra->of(Op::max, {left, right}); }
inline Size at_most(Size left, Size right) { return left.algebra->of(Op::less_equal, {left, right}); }

Shape capacities_of(const Sizes& sizes);

}  // namespace outpace::onnx
