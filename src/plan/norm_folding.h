#pragma once

#include "plan/plan.h"

namespace outpace {

// Removes the step of a layer norm or an RMS norm that stands between products.
//
// With a row's mean m and deviation d, the norm is (x * scale) / d - (m / d) * scale + shift. That is linear
// in x * scale, so the next product can multiply that instead, and bring in m and d in its epilogue:
//
// - The product before the norm stores x * scale, and the sums of x and of its square over runs of columns.
// - The next product adds those up in its row prologue, which stores 1 / d and -m / d.
// - Each epilogue that follows the norm, or reads it as a residual, completes it from those two numbers.
void fold_norms(Plan& plan, int64_t most_flops, ConstantCache* constants);

}  // namespace outpace
