#pragma once

#include "cpu/tile/tile.h"

// The actions that compute indices, all as i64, and those that reach memory through them.
namespace outpace::cpu {

// The three loop counters. Only the column has the element level.
Action count_rows();
Action count_columns();
Action count_turns();

// constant + the sum of coefficients[k] * operands[k].
Action weighted_sum(std::vector<int64_t> coefficients, int64_t constant);

// The quotient or remainder of an operand that lies in [0, largest].
Action divide(int64_t divisor, int64_t largest, bool remainder);

// Code::clamp of an operand of `type`.
Action clamp(DType type, int64_t extent);

// An index that is its register plus constant + stride * column.
//
// With `whole_rows`, the actions below take one index or span for each row of the tile. Without, they
// take one for each value of their result, as if that were a row of one column, and strides are zero.
struct Line {
  int64_t constant = 0, stride = 0;
};

// For each row, the Span of columns where every line, one for each operand, is zero or more.
Action find_spans(std::vector<Line> conditions, bool whole_rows);

// Whether each element lies in its row's span, as a boolean.
Action mark_spans(bool whole_rows);

struct Access {
  int buffer;
  DType stored;
  Line line;
  bool whole_rows;
};

// The operands are the offsets and, if there is a guard, the spans.
Action load(const Access& access);
// A load of float32 with no guard, whose offset is the sum of two operands: one by row, and one by element.
Action gather(int buffer, int64_t constant);
// The result names the register to store, which holds the buffer's type. Operands are as for a load.
Action store(const Access& access);

}  // namespace outpace::cpu
