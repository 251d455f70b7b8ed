#pragma once

#include "onnx/import/ops/table.h"

namespace outpace::onnx {

// Operators that pick elements by their values. All but TopK read back how many they picked.
OpTable selection_ops();

}  // namespace outpace::onnx
