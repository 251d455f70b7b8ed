#include <cmath>

#include "onnx/ops/activation.h"
#include "onnx/ops/bits.h"
#include "onnx/ops/helpers.h"
#include "onnx/ops/index_checks.h"
#include "onnx/ops/integer_products.h"
#include "onnx/ops/narrow.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/table.h"

// What onnxruntime's quantizers write.
namespace outpace::onnx {
namespace {

int bits_per_weight(const OpNode& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) refuse("weights of {} bits are not implemented", bits);
  return static_cast<int>(bits);
}

// The first `count` numbers in the bytes of each row, from the low bits up.
Value unpacked(Value bytes, int bits, int64_t count) {
  const int axis = bytes.rank() - 1;
  const Value places = iota(*bytes.builder, 8 / bits, 0, 1, DType::u8) * bits;
  const Value numbers = low_bits(map(Op::shift_right, {insert_axis(bytes, axis + 1), places}), bits);
  const Shape shape = joined({extents_between(bytes, 0, axis), {bytes.extent(axis) * (8 / bits)}});
  return slice_axis(reshape(numbers, shape), axis, 0, count);
}

// `zero_points` is a scalar, or has the shape of `scales`.
Value dequantized_blocks(Value x, Value scales, Value zero_points, int axis, int64_t block) {
  const auto covering = [&](Value parameter) {
    return repeated_in_blocks(broadcast(cast(parameter, DType::f32), scales.shape()), x, axis, block);
  };
  return cast((cast(x, DType::f32) - covering(zero_points)) * covering(scales), scales.dtype());
}

Value rows_of(Value x, int64_t rows) { return reshape(x, {rows, element_count(x.shape()) / rows}); }

Value product_with_blocks(const OpNode& node) {
  node.ignore("accuracy_level");  // permits rounding the activations
  if (node.has_input(4)) refuse("g_idx is not implemented");
  const int bits = bits_per_weight(node);
  const int64_t columns = node.required<int64_t>("N");
  require(columns > 0, "N must be positive");
  const Value scales = rows_of(node.input(2), columns);
  Value zero_points = node.builder().scalar(DType::f32, std::ldexp(1, bits - 1));
  if (node.has_input(3)) zero_points = rows_of(node.input(3), columns);
  if (zero_points.dtype() == DType::u8) zero_points = unpacked(zero_points, bits, scales.extent(1));
  const Value numbers = unpacked(rows_of(node.input(1), columns), bits, node.required<int64_t>("K"));
  const Value weights =
      dequantized_blocks(numbers, scales, zero_points, 1, node.required<int64_t>("block_size"));
  const Value y = matmul(node.input(0), transposed(weights));
  return node.has_input(5) ? y + node.input(5) : y;
}

Value gather_from_blocks(const OpNode& node) {
  const bool is_packed = type_of(node.binding(0)) == ElementType::u8;
  const int bits = bits_per_weight(node);
  const Value scales = node.input(2);
  Value numbers = numbers_of(node.binding(0));
  Value zero_points = node.has_input(3)
                          ? numbers_of(node.binding(3))
                          : node.builder().scalar(DType::f32, is_packed ? std::ldexp(1, bits - 1) : 0);
  if (is_packed) numbers = unpacked(numbers, bits, numbers.extent(-1) * (8 / bits));
  if (is_packed && node.has_input(3)) zero_points = unpacked(zero_points, bits, scales.extent(-1));
  const int axis = resolve_axis(node.integer("quantize_axis", 1), numbers.rank());
  const Value table = dequantized_blocks(numbers, scales, zero_points, axis, node.integer("block_size", 128));
  const int gathered = resolve_axis(node.integer("gather_axis", 0), table.rank());
  return take(table, checked_indices(node, node.input(1), table.extent(gathered)), gathered);
}

Value scaled_product(Value left, Value right, Value scale, const std::optional<Value>& bias) {
  const Value y = cast(cast(integer_matmul(left, right), DType::f32) * widened(scale), scale.dtype());
  return bias ? y + *bias : y;
}

Value product_to_floats(const OpNode& node) {
  return scaled_product(centered(node.input(0), node.optional_input(4)),
                        centered(node.input(1), node.optional_input(5)), node.input(2) * node.input(3),
                        node.optional_input(6));
}

Value dynamically_quantized_product(const OpNode& node) {
  const Quantized left = quantized_dynamically(node.input(0));
  return scaled_product(centered(left.numbers, left.zero_point),
                        centered(node.input(1), node.optional_input(3)), left.scale * node.input(2),
                        node.optional_input(4));
}

// The QLinear operators follow a tensor with its scale and its zero point, and give those of the result.
Value real_input(const OpNode& node, int index) {
  const Value x = node.input(index);
  const Value steps = centered(x, node.optional_input(index + 2));
  return reshape(steps * node.input(index + 1), x.shape());
}

Bindings quantized_result(const OpNode& node, Value y, int scale_index, DType dtype) {
  const Value zero_point = node.optional_input(scale_index + 1).value_or(node.builder().scalar(dtype, 0));
  return {quantized(y / reshape(node.input(scale_index), {}), reshape(zero_point, {}),
                    element_type_of(zero_point.dtype()), true)};
}

template <Op op>
Bindings quantized_binary(const OpNode& node) {
  return quantized_result(node, map(op, {real_input(node, 0), real_input(node, 3)}), 6,
                          node.input(0).dtype());
}

template <Value (*function)(const OpNode& node, Value x)>
Bindings quantized_unary(const OpNode& node) {
  return quantized_result(node, function(node, real_input(node, 0)), 3, node.input(0).dtype());
}

Value sigmoid_of(const OpNode& /*node*/, Value x) { return map(Op::sigmoid, {x}); }

Value leaky_relu_of(const OpNode& node, Value x) { return leaky_relu(x, node.real("alpha", 0.01F)); }

Value global_average_of(const OpNode& node, Value x) {
  return mean(x, node.flag("channels_last") ? axes_between(1, x.rank() - 1) : axes_between(2, x.rank()));
}

Bindings quantized_concat(const OpNode& node) {
  std::vector<Value> parts = {real_input(node, 2)};
  for (int index = 5; index < node.input_count(); index += 3) parts.push_back(real_input(node, index));
  const int axis = resolve_axis(node.required<int64_t>("axis"), parts[0].rank());
  return quantized_result(node, concat(parts, axis), 0, node.input(1).dtype());
}

Bindings quantized_gemm(const OpNode& node) {
  const auto operand = [&](int index, std::string_view flag) {
    const Value x = node.input(index);
    return centered(node.flag(flag) ? transposed(x) : x, node.optional_input(index + 2));
  };
  Value sums = integer_matmul(operand(0, "transA"), operand(3, "transB"));
  if (node.has_input(6)) sums = sums + node.input(6);
  const Value y = cast(sums, DType::f32) * (node.input(1) * node.input(4) * node.real("alpha", 1));
  if (!node.has_input(7)) return {y};
  return quantized_result(node, y, 7, node.input(0).dtype());
}

}  // namespace

OpTable microsoft_quantized_ops() {
  return {
      {"DequantizeLinear", quantization_ops().at("DequantizeLinear")},
      {"DynamicQuantizeMatMul", dynamically_quantized_product},
      {"GatherBlockQuantized", gather_from_blocks},
      {"MatMulIntegerToFloat", product_to_floats},
      {"MatMulNBits", product_with_blocks},
      {"QGemm", quantized_gemm},
      {"QLinearAdd", quantized_binary<Op::add>},
      {"QLinearConcat", quantized_concat},
      {"QLinearGlobalAveragePool", quantized_unary<global_average_of>},
      {"QLinearLeakyRelu", quantized_unary<leaky_relu_of>},
      {"QLinearMul", quantized_binary<Op::mul>},
      {"QLinearSigmoid", quantized_unary<sigmoid_of>},
      {"QuantizeLinear", quantization_ops().at("QuantizeLinear")},
  };
}

}  // namespace outpace::onnx
