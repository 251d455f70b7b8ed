#pragma once

#include <optional>

#include "plan/plan.h"

namespace outpace {

// A step that is a layer norm or an RMS norm of the rows of one buffer, and nothing else.
struct RowNorm {
  BufferId input, output;  // in the arena, and dense
  int64_t rows, columns;
  Index output_row;  // in the step's loops, which walk the input in order. Rows may move, as into windows.
  bool centered;
  double epsilon;
  std::optional<Tensor> scale, shift;  // float32, one for each column
};

std::optional<RowNorm> as_row_norm(const Plan& plan, const Step& step);

// The float32 numbers of an instruction that loads one constant for each position of the region's last loop.
std::optional<Tensor> constants_by_column(const Plan& plan, const Region& region, int instruction);

}  // namespace outpace
