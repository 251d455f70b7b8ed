#pragma once

#include "onnx/import/ops/op_node.h"

namespace outpace::onnx {

std::vector<Value> split_into(Value x, int axis, const Shape& sizes);

// Sizes of `chunk` that add up to `extent`. The last may be smaller.
Shape chunk_sizes(int64_t extent, int64_t chunk);

}  // namespace outpace::onnx
