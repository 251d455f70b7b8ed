#pragma once

#include "ir/builder.h"

namespace outpace::onnx {

// Each element's row-major position, as an int64.
Value flat_positions(Builder& builder, const Shape& shape);

// Each element's position along `axis`, ready to broadcast, in the narrower index type that fits.
Value positions_along(Value x, int axis);

// Where the min or the max along `axis` lies, which is left with extent one. NaN counts as both.
Value first_extreme(Op op, Value x, int axis);
Value last_extreme(Op op, Value x, int axis);

}  // namespace outpace::onnx
