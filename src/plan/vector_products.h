#pragma once

#include "plan/plan.h"

namespace outpace {

// A float32 vector times a constant matrix. With a cache, it reads no matrix that it has read for the same
// vector.
Tensor vector_product(const Tensor& vector, const Plan& plan, const View& matrix, ConstantCache* constants);

Tensor vector_sum(const Tensor& left, const Tensor& right);

}  // namespace outpace
