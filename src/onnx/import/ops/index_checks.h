#pragma once

#include <string_view>

#include "onnx/import/ops/op_node.h"

// For the indices that a model gives to an operator. A Gather or Scatter node by itself clamps or skips,
// which is what the indices that we compute rely on. `noun` names one of the numbers, such as "batch index".
namespace outpace::onnx {

// Returns `x`. Known numbers fail now, and others fail the run.
Value checked_range(const OpNode& node, Value x, int64_t lowest, int64_t highest, std::string_view noun);

// Indices into an axis of `extent`, of which negative ones count from the end.
Value checked_indices(const OpNode& node, Value indices, int64_t extent, std::string_view noun = "index");

// Fails with `problem` if the boolean `offends` is true anywhere: now if it is known, and otherwise in the
// run.
void check_never(const OpNode& node, Value offends, std::string problem,
                 ErrorKind kind = ErrorKind::bad_input);

// The rows of `table` at `indices`, which may not be negative.
Value checked_rows(const OpNode& node, Value table, Value indices, std::string_view noun);

}  // namespace outpace::onnx
