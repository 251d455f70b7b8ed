#pragma once

#include "cpu/tile/tile.h"
#include "ir/op.h"

// Loops for the functions and types that have no vector loop, made from the reference evaluator's
// definitions.
namespace outpace::cpu {

// Calls `use` with a zero of the C++ type in which a register holds `type`.
template <typename Use>
Action with_held_type(DType type, Use use) {
  if (held_as(type) == DType::f32) return use(float{});
  return type == DType::f64 ? use(double{}) : use(int64_t{});
}

template <typename Held>
Held held_value(DType type, Scalar value) {
  return is_float(type) ? static_cast<Held>(value.real) : static_cast<Held>(value.integer);
}

// As `apply` and `accumulate` in arithmetic.h.
Action scalar_map(Op op, DType operand_type, DType result_type);
Action scalar_fold(Op op, DType type);

}  // namespace outpace::cpu
