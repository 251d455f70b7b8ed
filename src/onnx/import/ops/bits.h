#pragma once

#include "ir/builder.h"

// Expressions on the bits of integers.
namespace outpace::onnx {

// Exact, where a double would round.
inline Value bits_like(Value x, uint64_t bits) {
  return x.builder->constant(Tensor::of_integers({}, {static_cast<int64_t>(bits)}).converted(x.dtype()));
}

inline Value operator<<(Value x, int places) { return map(Op::shift_left, {x, bits_like(x, places)}); }
inline Value operator>>(Value x, int places) { return map(Op::shift_right, {x, bits_like(x, places)}); }
inline Value operator^(Value left, Value right) { return map(Op::bit_xor, {left, right}); }
inline Value low_bits(Value x, int count) {
  return map(Op::bit_and, {x, bits_like(x, (uint64_t{1} << count) - 1)});
}

}  // namespace outpace::onnx
