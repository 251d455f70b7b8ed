#include "onnx/import/ops/float_codes.h"

#include <cmath>
#include <numbers>

#include "onnx/import/ops/bits.h"
#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {

Value power_of_two(Value steps, int lowest, int highest, DType dtype) {
  std::vector<double> powers;
  for (int exponent = lowest; exponent <= highest; ++exponent) powers.push_back(std::ldexp(1, exponent));
  return take(constant_vector(*steps.builder, dtype, powers), steps, 0);
}

// The logarithm only has to find one of the two nearest powers.
Value exponent_steps(Value magnitude, int lowest, int highest) {
  const Value logarithm = map(Op::round, {map(Op::log, {magnitude}) * std::numbers::log2e});
  const Value nearest = cast(clamp(logarithm - lowest, 0, highest - lowest), DType::i32);
  const Value too_high = less(magnitude, power_of_two(nearest, lowest, highest, magnitude.dtype()));
  return maximum(nearest - cast(too_high, DType::i32), 0);
}

Value spacing_at(Value steps, const FloatFormat& format, DType dtype) {
  return power_of_two(steps, format.lowest_exponent() - format.mantissa_bits,
                      std::ilogb(format.largest) - format.mantissa_bits, dtype);
}

Value float_codes(Value x, const FloatFormat& format) {
  x = cast(x, DType::f32);
  const Value magnitude = map(Op::abs, {x});
  const Value steps = exponent_steps(magnitude, format.lowest_exponent(), std::ilogb(format.largest));
  // The leading one carries into the exponent, and infinity follows the largest number.
  const Value significand =
      minimum(magnitude / spacing_at(steps, format, x.dtype()), std::ldexp(2, format.mantissa_bits));
  const Value code = (cast(steps, DType::u64) << format.mantissa_bits) + cast(significand, DType::u64);

  const bool has_negative_zero = format.nan_code != format.sign_bit() || std::isfinite(format.overflow);
  const Value negative = has_negative_zero ? less(x, 0) | less(1.0 / x, 0) : less(x, 0);
  return select(map(Op::is_nan, {x}), bits_like(code, format.nan_code),
                select(negative, code | bits_like(code, format.sign_bit()), code));
}

}  // namespace outpace::onnx
