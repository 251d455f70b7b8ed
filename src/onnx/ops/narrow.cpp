#include "onnx/ops/narrow.h"

#include <cmath>

#include "onnx/ops/helpers.h"

namespace outpace::onnx {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct FloatFormat {
  int mantissa_bits, bias;
  double largest;
  double overflow;                // what lies beyond the largest number
  bool has_negative_zero = true;  // otherwise its code is NaN
};

std::optional<FloatFormat> float_format(ElementType type) {
  switch (type) {
    case ElementType::f8e4m3fn: return FloatFormat{3, 7, 448, kNan};
    case ElementType::f8e4m3fnuz: return FloatFormat{3, 8, 240, kNan, false};
    case ElementType::f8e5m2: return FloatFormat{2, 15, 57344, kInfinity};
    case ElementType::f8e5m2fnuz: return FloatFormat{2, 16, 57344, kNan, false};
    case ElementType::f4e2m1: return FloatFormat{1, 1, 6, 6};
    default: return std::nullopt;
  }
}

// The type that holds a narrow type's numbers.
DType holder_of(ElementType type) {
  if (type == ElementType::i4 || type == ElementType::i2) return DType::i8;
  if (type == ElementType::u4 || type == ElementType::u2) return DType::u8;
  return float_format(type) ? DType::f32 : supported_dtype(type);
}

double decode_float(int code, int bits, const FloatFormat& format) {
  const int sign_bit = 1 << (bits - 1);
  if (code == sign_bit && !format.has_negative_zero) return kNan;
  const int exponent = (code & ~sign_bit) >> format.mantissa_bits;
  const int mantissa = code & ((1 << format.mantissa_bits) - 1);
  const int significand = exponent == 0 ? mantissa : mantissa + (1 << format.mantissa_bits);
  double magnitude = std::ldexp(significand, std::max(exponent, 1) - format.bias - format.mantissa_bits);
  if (magnitude > format.largest) magnitude = mantissa == 0 ? format.overflow : kNan;
  return (code & sign_bit) != 0 ? -magnitude : magnitude;
}

// Elements are packed from the low bits of each byte up.
Tensor unpack(const StoredTensor& packed) {
  const DType holder = holder_of(packed.type);
  const int bits = bits_of(packed.type);
  require(packed.data.size() == ceil_div(element_count(packed.shape) * bits, 8),
          "the data of tensor '{}' does not fit its shape", packed.name);

  std::vector<Scalar> numbers(size_t{1} << bits);
  const std::optional<FloatFormat> format = float_format(packed.type);
  for (int code = 0; code < numbers.size(); ++code) {
    const int integer = holder == DType::i8 && code >= 1 << (bits - 1) ? code - (1 << bits) : code;
    numbers[code] = Scalar::of(holder, format ? decode_float(code, bits, *format) : integer);
  }
  Tensor result(holder, packed.shape);
  const auto* bytes = packed.data.data<uint8_t>();
  for (int64_t index = 0; index < result.size(); ++index) {
    result.set(index, numbers[(bytes[index * bits / 8] >> (index * bits % 8)) % numbers.size()]);
  }
  return result;
}

// The distance between the format's numbers around each magnitude. The logarithm may put a magnitude very
// near a power of two on its wrong side, which is harmless: both distances round it to that power.
Value spacing_at(Value magnitude, const FloatFormat& format) {
  const int lowest_exponent = 1 - format.bias;
  std::vector<double> spacings;
  for (int exponent = lowest_exponent; exponent <= std::ilogb(format.largest); ++exponent) {
    spacings.push_back(std::ldexp(1, exponent - format.mantissa_bits));
  }
  const Value steps = map(Op::log, {magnitude}) / std::log(2) - lowest_exponent;
  const Value index = cast(maximum(steps, 0), DType::i32);
  return take(constant_vector(*magnitude.builder, magnitude.dtype(), spacings), index, 0);
}

Value round_to_format(Value x, const FloatFormat& format, bool saturate) {
  x = cast(x, x.dtype() == DType::f64 ? DType::f64 : DType::f32);
  const Value spacing = spacing_at(map(Op::abs, {x}), format);
  const Value rounded = map(Op::round, {x / spacing}) * spacing;
  const Value beyond = map(Op::sign, {x}) * (saturate ? format.largest : format.overflow);
  return cast(select(less(format.largest, map(Op::abs, {rounded})), beyond, rounded), DType::f32);
}

double lowest_integer(ElementType type) {
  return holder_of(type) == DType::i8 ? -(1 << (bits_of(type) - 1)) : 0;
}

}  // namespace

Binding constant_of(Builder& builder, const StoredTensor& tensor) {
  if (dtype_of(tensor.type)) return builder.constant(tensor.data);
  return Narrow{builder.constant(unpack(tensor)), tensor.type};
}

Value numbers_of(const Binding& binding) {
  const auto* narrow = std::get_if<Narrow>(&binding);
  return narrow != nullptr ? narrow->value : tensor_of(binding);
}

ElementType type_of(const Binding& binding) {
  const auto* narrow = std::get_if<Narrow>(&binding);
  return narrow != nullptr ? narrow->type : element_type_of(tensor_of(binding).dtype());
}

Binding cast_to(Value x, ElementType type, bool saturate) {
  const DType holder = holder_of(type);
  if (dtype_of(type)) return cast(x, holder);
  if (const std::optional<FloatFormat> format = float_format(type)) {
    return Narrow{round_to_format(x, *format, saturate), type};
  }
  const Value offset = cast(x, DType::i64) - lowest_integer(type);
  const Value wrapped = (offset & scalar_like(offset, (1 << bits_of(type)) - 1)) + lowest_integer(type);
  return Narrow{cast(wrapped, holder), type};
}

Binding round_to(Value x, ElementType type, bool saturate) {
  const DType holder = holder_of(type);
  if (is_float(holder)) return cast_to(x, type, saturate);
  const Value rounded = map(Op::round, {x});
  if (dtype_of(type)) return cast(rounded, holder);
  const double lowest = lowest_integer(type);
  return Narrow{cast(clamp(rounded, lowest, lowest + (1 << bits_of(type)) - 1), holder), type};
}

}  // namespace outpace::onnx
