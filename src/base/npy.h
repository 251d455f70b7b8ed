#pragma once

#include <string>
#include <string_view>

#include "base/tensor.h"

namespace outpace {

bool starts_as_npy(std::string_view bytes);

// Reads NumPy's formats 1 to 3, in either byte order and in C or Fortran order.
Tensor parse_npy(std::string_view bytes);

// NumPy has no bfloat16, so such a tensor is written as float32, which holds it exactly.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace outpace
