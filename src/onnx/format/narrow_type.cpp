#include "onnx/format/narrow_type.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace outpace::onnx {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kEndless = std::numeric_limits<double>::infinity();

double float_of(unsigned code, const FloatFormat& format) {
  if (code == format.nan_code && !std::isfinite(format.overflow)) return kNan;
  const auto exponent = static_cast<int>((code & ~format.sign_bit()) >> format.mantissa_bits);
  const unsigned leading_one = 1U << format.mantissa_bits;
  const unsigned mantissa = code % leading_one;
  double magnitude = std::ldexp(exponent == 0 ? mantissa : mantissa + leading_one,
                                std::max(exponent, 1) - format.bias - format.mantissa_bits);
  if (magnitude > format.largest) magnitude = mantissa == 0 ? format.overflow : kNan;
  return (code & format.sign_bit()) != 0 ? -magnitude : magnitude;
}

double number_of(int code, ElementType type) {
  if (const std::optional<FloatFormat> format = float_format(type)) return float_of(code, *format);
  if (type == ElementType::f8e8m0) return code == 0xFF ? kNan : std::ldexp(1, code - 127);
  const int count = 1 << bits_of(type);
  const bool is_signed = type == ElementType::i4 || type == ElementType::i2;
  return is_signed && 2 * code >= count ? code - count : code;
}

}  // namespace

bool is_narrow(ElementType type) { return type >= ElementType::f8e4m3fn && type <= ElementType::i2; }

std::optional<DType> port_dtype(ElementType type) { return is_narrow(type) ? DType::u8 : dtype_of(type); }

std::optional<FloatFormat> float_format(ElementType type) {
  switch (type) {
    case ElementType::f4e2m1: return FloatFormat{4, 1, 1, 6, 6, 0x8};
    case ElementType::f8e4m3fn: return FloatFormat{8, 3, 7, 448, kNan, 0x7F};
    case ElementType::f8e4m3fnuz: return FloatFormat{8, 3, 8, 240, kNan, 0x80};
    case ElementType::f8e5m2: return FloatFormat{8, 2, 15, 57344, kEndless, 0x7E};
    case ElementType::f8e5m2fnuz: return FloatFormat{8, 2, 16, 57344, kNan, 0x80};
    default: return std::nullopt;
  }
}

std::vector<double> numbers_by_code(ElementType type) {
  std::vector<double> numbers(size_t{1} << bits_of(type));
  for (int code = 0; code < numbers.size(); ++code) numbers[code] = number_of(code, type);
  return numbers;
}

// Elements are packed from the low bits of each byte up.
Tensor unpacked_codes(const StoredTensor& packed) {
  const int bits = bits_of(packed.type);
  if (packed.data.size() != ceil_div(element_count(packed.shape) * bits, 8)) {
    fail(ErrorKind::invalid_model, "the data of tensor '{}' does not fit its shape", packed.name);
  }
  const std::vector<double> numbers = numbers_by_code(packed.type);
  const std::optional<FloatFormat> format = float_format(packed.type);
  Tensor codes(DType::u8, packed.shape);
  const auto* bytes = packed.data.data<uint8_t>();
  for (int64_t index = 0; index < codes.size(); ++index) {
    const size_t code = (bytes[index * bits / 8] >> (index * bits % 8)) & (numbers.size() - 1);
    codes.data<uint8_t>()[index] = format && std::isnan(numbers[code]) ? format->nan_code : code;
  }
  return codes;
}

}  // namespace outpace::onnx
