#pragma once

#include "cpu/lowering.h"

// Each function adds the kernels for one anchor of a floating type no wider than f32, epilogue included.
namespace outpace::cpu {

// Outpace's own kernels, which also take bytes. Adds nothing and returns false unless the weights are
// constant and the step is a convolution in one or two dimensions, or a product by one matrix, and in
// bfloat16 its channels form pairs.
bool lower_with_constant_weights(Lowering& lowering, const Step& step, bool may_use_winograd);

// These add nothing and return false where oneDNN has nothing fast to offer.
bool lower_conv(Lowering& lowering, const Step& step);
// A product by a constant matrix is a pointwise convolution, for which oneDNN packs weights on every
// instruction set.
bool lower_matmul_as_conv(Lowering& lowering, const Step& step);

bool lower_matmul(Lowering& lowering, const Step& step);
void lower_attention(Lowering& lowering, const Step& step);

}  // namespace outpace::cpu
