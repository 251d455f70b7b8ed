#pragma once

#include "ir/builder.h"
#include "onnx/format/narrow_type.h"

// From the numbers of a narrow float type to their bits, by arithmetic.
namespace outpace::onnx {

// 2^(lowest + steps) in `dtype`, where `steps` is clamped to give at most 2^highest.
Value power_of_two(Value steps, int lowest, int highest, DType dtype);

// Exactly floor(log2(magnitude)) - lowest as an int32, with the exponent clamped to the given range.
Value exponent_steps(Value magnitude, int lowest, int highest);

// The distance between the format's numbers, `steps` exponents above its lowest.
Value spacing_at(Value steps, const FloatFormat& format, DType dtype);

// The uint64 codes of numbers that the format holds exactly. Every NaN has the same.
Value float_codes(Value x, const FloatFormat& format);

}  // namespace outpace::onnx
