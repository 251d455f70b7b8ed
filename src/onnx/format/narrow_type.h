#pragma once

#include <optional>
#include <vector>

#include "onnx/format/source.h"

// The types that have no DType: integers of 2 and 4 bits, and floats of 4 and 8. As a model's input or
// output, such a tensor is of uint8, with the code of one element in the low bits of each byte.
namespace outpace::onnx {

bool is_narrow(ElementType type);

// The type of an input or output that holds `type`, unless none can.
std::optional<DType> port_dtype(ElementType type);

// A sign, a biased exponent and a mantissa.
struct FloatFormat {
  int bits, mantissa_bits, bias;
  double largest;
  double overflow;  // what lies beyond the largest number
  uint64_t nan_code;

  uint64_t sign_bit() const { return uint64_t{1} << (bits - 1); }
  int lowest_exponent() const { return 1 - bias; }
};

// Of a narrow float, except float8e8m0, which is an exponent alone.
std::optional<FloatFormat> float_format(ElementType type);

// The number that each code of a narrow type stands for.
std::vector<double> numbers_by_code(ElementType type);

// A narrow tensor's codes, one to a byte. Every NaN gets the code that an output would give it.
Tensor unpacked_codes(const StoredTensor& packed);

}  // namespace outpace::onnx
