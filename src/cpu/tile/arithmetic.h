#pragma once

#include "cpu/tile/tile.h"
#include "ir/op.h"

// The actions that compute values. Unless stated, operands have the level of the result.
namespace outpace::cpu {

Action fill(DType type, Scalar value);  // at the row level

// `operand_type` is that of the last operand.
Action apply(Op op, DType operand_type, DType result_type);

// Whether a register that holds `from` already holds its cast to `to`.
bool is_free_cast(DType from, DType to);

// Repeats a row-level operand along the columns.
Action expand(DType type);

// The type in which a reduction by `op` keeps its partial results. Floats are summed in f64.
DType accumulator_type(Op op, DType type);

// Combines an element-level operand into the accumulator that is the result: element by element or,
// if that has the row level, all of each row.
Action accumulate(Op op, DType type, Level accumulator_level);

}  // namespace outpace::cpu
