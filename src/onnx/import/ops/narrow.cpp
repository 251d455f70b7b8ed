#include "onnx/import/ops/narrow.h"

#include <algorithm>
#include <cmath>

#include "onnx/import/ops/bits.h"
#include "onnx/import/ops/float_codes.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"

namespace outpace::onnx {
namespace {

constexpr int kLargestScaleExponent = 127;  // of float8e8m0, whose range is symmetric

// The type that holds a narrow type's numbers.
DType holder_of(ElementType type) {
  if (type == ElementType::i4 || type == ElementType::i2) return DType::i8;
  if (type == ElementType::u4 || type == ElementType::u2) return DType::u8;
  return is_narrow(type) ? DType::f32 : supported_dtype(type);
}

Tensor code_table(ElementType type) {
  const std::vector<double> numbers = numbers_by_code(type);
  return Tensor::of(holder_of(type), {std::ssize(numbers)}, numbers);
}

template <typename Element>
void look_up(const Tensor& table, const Tensor& codes, const Tensor& result) {
  for (int64_t index = 0; index < result.size(); ++index)
    result.data<Element>()[index] = table.data<Element>()[codes.data<uint8_t>()[index]];
}

Tensor numbers_of_codes(const Tensor& codes, ElementType type) {
  Tensor result(holder_of(type), codes.shape());
  (is_float(result.dtype()) ? look_up<float> : look_up<uint8_t>)(code_table(type), codes, result);
  return result;
}

Value round_to_format(Value x, const FloatFormat& format, bool saturate) {
  x = cast(x, x.dtype() == DType::f64 ? DType::f64 : DType::f32);
  const Value steps = exponent_steps(map(Op::abs, {x}), format.lowest_exponent(), std::ilogb(format.largest));
  const Value spacing = spacing_at(steps, format, x.dtype());
  const Value rounded = map(Op::round, {x / spacing}) * spacing;
  const Value beyond = map(Op::sign, {x}) * (saturate ? format.largest : format.overflow);
  return cast(select(less(format.largest, map(Op::abs, {rounded})), beyond, rounded), DType::f32);
}

Value scale_steps(Value x) {
  return exponent_steps(cast(x, DType::f64), -kLargestScaleExponent, kLargestScaleExponent);
}

Value round_to_scale(Value x, bool saturate, std::string_view rounding) {
  x = map(Op::abs, {cast(x, DType::f64)});
  const Value below = power_of_two(scale_steps(x), -kLargestScaleExponent, kLargestScaleExponent, DType::f64);
  Value rounded = below;
  if (rounding != "down")
    rounded = select(rounding == "up" ? less(below, x) : less_equal(below * 1.5, x), below * 2, below);
  const double largest = std::ldexp(1, kLargestScaleExponent);
  Value invalid = map(Op::is_nan, {x});
  if (!saturate) invalid = invalid | less(x, 1 / largest) | less(largest, x);
  return cast(select(invalid, scalar_like(x, std::nan("")), minimum(rounded, largest)), DType::f32);
}

double lowest_integer(ElementType type) {
  return holder_of(type) == DType::i8 ? -(1 << (bits_of(type) - 1)) : 0;
}

// The codes from which from_port has looked `x` up, if it has. They tell NaNs apart, as the numbers do not.
std::optional<Value> original_codes(Value x, ElementType type) {
  if (x.kind() == Kind::reshape || x.kind() == Kind::permute) {
    const std::optional<Value> codes = original_codes(x.input(0), type);
    if (!codes) return std::nullopt;
    return x.kind() == Kind::reshape ? reshape(*codes, x.shape())
                                     : permute(*codes, x.node().as<Permute>().order);
  }
  if (x.kind() != Kind::gather || x.input(0) != x.builder->constant(code_table(type))) return std::nullopt;
  return cast(x.input(1), DType::u8);
}

// The bits of each element, as an unsigned integer of at least a byte.
Value codes_of(const Binding& binding) {
  const ElementType type = type_of(binding);
  const Value x = numbers_of(binding);
  if (!is_narrow(type)) return bit_cast(x, unsigned_like(x.dtype()));
  if (const std::optional<Value> codes = original_codes(x, type)) return *codes;
  const DType word = DType::u8;
  if (const std::optional<FloatFormat> format = float_format(type))
    return cast(float_codes(x, *format), word);
  if (type == ElementType::f8e8m0)
    return select(map(Op::is_nan, {x}), x.builder->scalar(word, 0xFF), cast(scale_steps(x), word));
  return low_bits(cast(x, word), bits_of(type));
}

}  // namespace

Binding constant_of(Builder& builder, const StoredTensor& tensor) {
  if (!is_narrow(tensor.type)) {
    supported_dtype(tensor.type);
    return builder.constant(tensor.data);
  }
  const Tensor codes = unpacked_codes(tensor);
  const bool has_unusual_nan = bits_of(tensor.type) == 8 &&
                               !std::equal(codes.bytes(), codes.bytes() + codes.size(), tensor.data.bytes());
  if (has_unusual_nan) return from_port(builder.constant(tensor.data.reshaped(tensor.shape)), tensor.type);
  if (tensor.type == ElementType::f8e4m3fn)
    return Narrow{from_float8(builder.constant(tensor.data.reshaped(tensor.shape))), tensor.type};
  return Narrow{builder.constant(numbers_of_codes(codes, tensor.type)), tensor.type};
}

Value numbers_of(const Binding& binding) {
  const auto* narrow = std::get_if<Narrow>(&binding);
  return narrow != nullptr ? narrow->value : tensor_of(binding);
}

ElementType type_of(const Binding& binding) {
  const auto* narrow = std::get_if<Narrow>(&binding);
  return narrow != nullptr ? narrow->type : element_type_of(tensor_of(binding).dtype());
}

Binding typed_like(const Binding& binding, Value numbers) {
  const auto* narrow = std::get_if<Narrow>(&binding);
  return narrow != nullptr ? Binding(Narrow{numbers, narrow->type}) : numbers;
}

Binding from_port(Value port, ElementType type) {
  if (!is_narrow(type)) return port;
  const Value codes = cast(low_bits(port, bits_of(type)), DType::i32);
  return Narrow{take(port.builder->constant(code_table(type)), codes, 0), type};
}

Value to_port(const Binding& binding) {
  return std::holds_alternative<Narrow>(binding) ? codes_of(binding) : tensor_of(binding);
}

Binding cast_to(Value x, ElementType type, bool saturate, std::string_view rounding) {
  const DType holder = holder_of(type);
  if (!is_narrow(type)) return cast(x, holder);
  if (type == ElementType::f8e8m0) return Narrow{round_to_scale(x, saturate, rounding), type};
  if (type == ElementType::f8e4m3fn && saturate && x.dtype() != DType::f64)
    return Narrow{from_float8(to_float8(x)), type};
  if (const std::optional<FloatFormat> format = float_format(type)) {
    return Narrow{round_to_format(x, *format, saturate), type};
  }
  const double lowest = lowest_integer(type);
  const Value offset = cast(x, DType::i64) - lowest;
  return Narrow{cast(low_bits(offset, bits_of(type)) + lowest, holder), type};
}

void refuse_undefined_cast(const OpNode& node, Value x, ElementType type) {
  if (!is_float(x.dtype()) || !is_narrow(type) || is_float(holder_of(type))) return;
  const double lowest = lowest_integer(type), end = lowest + (1 << bits_of(type));
  check_never(node, ~(less(lowest - 1, x) & less(x, end)),
              fmt::format("its input holds a number that does not fit {}, for which ONNX defines no result; "
                          "put a Clip before it",
                          name_of(type)),
              ErrorKind::unsupported);
}

Binding round_to(Value x, ElementType type, bool saturate) {
  const DType holder = holder_of(type);
  if (is_float(holder)) return cast_to(x, type, saturate);
  const Value rounded = map(Op::round, {x});
  if (!is_narrow(type)) return cast(rounded, holder);
  const double lowest = lowest_integer(type);
  return Narrow{cast(clamp(rounded, lowest, lowest + (1 << bits_of(type)) - 1), holder), type};
}

Binding reinterpreted(const Binding& binding, ElementType type) {
  const DType holder = holder_of(type);
  require(bits_of(type) == bits_of(type_of(binding)), "the types differ in width");
  if (type == type_of(binding)) return binding;
  return is_narrow(type) ? from_port(codes_of(binding), type) : bit_cast(codes_of(binding), holder);
}

}  // namespace outpace::onnx
