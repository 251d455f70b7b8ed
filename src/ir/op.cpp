#include "ir/op.h"

#include <array>
#include <limits>

#include "base/error.h"

namespace outpace {

std::string_view name_of(Op op) {
  static constexpr std::array kNames = {
      "cast",   "bit_cast",   "to_float8", "from_float8", "neg",     "abs",        "sign",        "floor",
      "ceil",   "round",      "sqrt",      "exp",         "expm1",   "log",        "log1p",       "sin",
      "cos",    "tan",        "asin",      "acos",        "atan",    "sinh",       "cosh",        "tanh",
      "asinh",  "acosh",      "atanh",     "erf",         "sigmoid", "softplus",   "gelu",        "gelu_tanh",
      "is_nan", "bit_not",    "add",       "sub",         "mul",     "div",        "rem",         "pow",
      "min",    "max",        "bit_and",   "bit_or",      "bit_xor", "shift_left", "shift_right", "equal",
      "less",   "less_equal", "select"};
  static_assert(kNames.size() == static_cast<size_t>(Op::select) + 1);
  return kNames[static_cast<size_t>(op)];
}

bool commutes(Op op) {
  return op == Op::add || op == Op::mul || op == Op::min || op == Op::max || op == Op::equal ||
         op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor;
}

bool is_cast(Op op) { return op <= Op::from_float8; }

DType unsigned_like(DType type) {
  if (size_of(type) <= 2) return size_of(type) == 1 ? DType::u8 : DType::u16;
  return size_of(type) == 4 ? DType::u32 : DType::u64;
}

int arity(Op op) {
  if (op == Op::select) return 3;
  return op >= Op::add ? 2 : 1;
}

bool accepts(Op op, DType type) {
  if (op == Op::bit_cast) return size_of(type) > 1 && !is_signed_integer(type);
  if (op == Op::to_float8 || op == Op::from_float8)
    return type == (op == Op::to_float8 ? DType::f32 : DType::u8);
  if (op >= Op::floor && op <= Op::is_nan) return is_float(type);
  if (op == Op::bit_not || (op >= Op::bit_and && op <= Op::bit_xor)) return !is_float(type);
  if (op == Op::shift_left || op == Op::shift_right) return !is_float(type) && type != DType::boolean;
  const bool arithmetic = (op >= Op::neg && op <= Op::sign) || (op >= Op::add && op <= Op::pow);
  return !arithmetic || type != DType::boolean;
}

Scalar identity_of(Op op, DType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (op) {
    case Op::add: return Scalar::of(type, 0);
    case Op::mul: return Scalar::of(type, 1);
    case Op::min: return Scalar::of(type, kInfinity);
    case Op::max: return Scalar::of(type, -kInfinity);
    default: fail(ErrorKind::internal, "internal error: {} is not a reduction", name_of(op));
  }
}

}  // namespace outpace
