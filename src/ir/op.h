#pragma once

#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace outpace {

// The scalar functions. Operands share one type, which is also the result's, except that is_nan and
// the comparisons give booleans, the casts give another type, and select's first operand is a boolean.
enum class Op : uint8_t {
  cast,         // to an integer: toward zero and saturating from floats (NaN gives 0), wrapping from integers
  bit_cast,     // between a float and the unsigned integer of its width
  to_float8,    // from float32 to the uint8 code of the nearest E4M3 number, saturating
  from_float8,  // and back
  neg,
  abs,
  sign,
  floor,
  ceil,
  round,  // halves to even
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  softplus,
  gelu,
  gelu_tanh,
  is_nan,
  bit_not,  // the bit_ functions are logical on booleans
  add,
  sub,
  mul,
  div,  // integers: toward zero, and 0 for a zero divisor
  rem,  // takes the dividend's sign; integers give 0 for a zero divisor
  pow,
  min,  // min and max propagate NaN
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  // a shift by the type's width or more gives 0
  shift_right,
  equal,
  less,
  less_equal,
  select,
};

std::string_view name_of(Op op);  // the enumerator's spelling
int arity(Op op);
bool commutes(Op op);
bool is_cast(Op op);  // from cast to from_float8

DType unsigned_like(DType type);  // of the same width

// Whether `op` is defined on operands of `type`. From floor to is_nan they must be floats; the bit_
// functions and shifts take no floats; arithmetic and shifts take no booleans.
bool accepts(Op op, DType type);

// The value that leaves a reduction by `op` (add, mul, min or max) unchanged.
Scalar identity_of(Op op, DType type);

}  // namespace outpace
