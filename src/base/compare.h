#pragma once

#include "base/tensor.h"

namespace outpace {

struct Difference {
  double relative_l2 = 0;  // |actual - expected| / |expected|; the numerator alone if `expected` is all zeros
  double max_abs = 0;      // the largest difference of one element
  double max_magnitude = 0;  // the largest finite magnitude in `expected`
  bool same_shape_and_type = true;
};

// NaN, or the same infinity, in the same place on both sides counts as equal. Anywhere else it makes
// the errors infinite, as a different shape does. Tensors of different types are compared by value.
Difference difference(const Tensor& actual, const Tensor& expected);

bool is_finite(const Tensor& tensor);

}  // namespace outpace
