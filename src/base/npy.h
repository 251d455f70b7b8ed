#pragma once

#include <string>

#include "base/tensor.h"

namespace outpace {

// Reads NumPy's formats 1 to 3, in either byte order and in C or Fortran order.
Tensor read_npy(const std::string& path);

// NumPy has no bfloat16, so such a tensor is written as float32, which holds it exactly.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace outpace
