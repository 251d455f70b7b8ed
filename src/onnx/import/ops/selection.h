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

// Operators that pick elements by their values. All but TopK read back how many they picked.
OpTable selection_ops();

}  // namespace outpace::onnx
