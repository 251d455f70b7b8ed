#pragma once

#include "cpu/lowering.h"
#include "cpu/product/methods.h"

namespace outpace::cpu {

// A product whose weights stay in 4 or 8 bits, and become floats a few at a time.

View code_panels(Lowering& lowering, const Step& step, const ProductLoops& loops);  // see PackedPanel
Kernel unpacking_kernel(ConvJob job, PackedWeights packing);

}  // namespace outpace::cpu
