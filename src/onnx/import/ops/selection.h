#pragma once

#include "onnx/import/ops/table.h"

namespace outpace::onnx {

// The row-major positions where a mask with some elements holds. They come first in a vector of its size.
struct PackedPositions {
  Value positions, count;
};
PackedPositions packed_positions(Value mask);
// Row-major int64 positions as [axis, position].
Value coordinates_of(Value positions, const Shape& shape);

// The work of NonMaxSuppression, among the scores where `takes_part` holds.
struct ChosenBoxes {
  Shape scores;                         // [image, class, box]
  std::optional<PackedPositions> kept;  // among the scores, unless there can be none

  ChosenBoxes(const OpNode& node, std::optional<Value> takes_part);
  Value triples(Value positions) const;  // the operator's result, from the first of those
};

// Operators that pick elements by their values. All but TopK read back how many they picked.
OpTable selection_ops();

}  // namespace outpace::onnx
