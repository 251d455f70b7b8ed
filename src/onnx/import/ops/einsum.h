#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"

namespace outpace::onnx {

// NumPy's einsum as views, sums and matrix products. Operands are contracted from left to right.
Value einsum(std::string equation, const std::vector<Value>& operands);

}  // namespace outpace::onnx
