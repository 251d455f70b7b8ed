#include "onnx/import/ops/quantization.h"

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/narrow.h"
#include "onnx/import/ops/sliding.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {

Value repeated_in_blocks(Value parameter, Value x, int axis, int64_t block) {
  require_rank(parameter, x.rank(), "a blocked parameter");
  Shape shape = parameter.shape();
  Shape repeated = insert_axis(parameter, axis + 1).shape();
  repeated[axis + 1] = block;
  shape[axis] = element_count({shape[axis], block});
  const Value covering = reshape(broadcast(insert_axis(parameter, axis + 1), repeated), shape);
  return broadcast(slice_axis(covering, axis, 0, x.extent(axis)), x.shape());
}

Binding quantized(Value steps, Value zero_point, ElementType type, bool saturate) {
  const Value wide = widened(is_float(zero_point.dtype()) ? steps : map(Op::round, {steps}));
  return round_to(wide + cast(zero_point, wide.dtype()), type, saturate);
}

Quantized quantized_dynamically(Value x) {
  const auto extreme = [&](Op op) { return reshape(reduce(op, x, axes_between(0, x.rank())), {}); };
  const Value lowest = minimum(extreme(Op::min), 0);
  const Value span = maximum(extreme(Op::max), 0) - lowest;
  const Value scale = select(equal(span, 0), scalar_like(x, 1), span / 255);
  const Value zero_point = cast(map(Op::round, {-lowest / scale}), DType::u8);
  return {tensor_of(quantized(x / scale, zero_point, ElementType::u8, true)), scale, zero_point};
}

Value integer_matmul(ImportContext& context, const Integers& left, const Integers& right) {
  return integer_matmul(left, right, [&](Value x) { return context.fold(x); });
}

Value dynamically_quantized_matmul(ImportContext& context, Value x, const Integers& weights, Value scale) {
  const Quantized left = quantized_dynamically(x);
  return cast(integer_matmul(context, {left.numbers, left.zero_point}, weights), DType::f32) *
         (left.scale * scale);
}

namespace {

bool is_single(Value parameter) { return element_count(parameter.shape()) == 1; }

// A scale or zero point, for the whole of `x`, each position along an axis or each block, made to broadcast.
Value parameter_for(const OpNode& node, Value parameter, Value x) {
  const int64_t block = node.integer("block_size", 0);
  const int64_t given_axis = node.integer("axis", 1);
  if (is_single(parameter)) return reshape(parameter, {});
  const int axis = resolve_axis(given_axis, x.rank());
  if (block <= 0) return broadcast(along_axis(parameter, axis, x.rank()), x.shape());
  return repeated_in_blocks(parameter, x, axis, block);
}

Bindings quantize(const OpNode& node) {
  const Value x = node.input(0);
  const Value scale = numbers_of(node.binding(1));
  const DType precision = node.dtype("precision", is_float(scale.dtype()) ? scale.dtype() : DType::f32);
  const Value steps = cast(x, precision) / parameter_for(node, cast(scale, precision), x);
  const auto declared = static_cast<ElementType>(node.integer("output_dtype", 0));
  const bool saturate = node.flag("saturate", true);
  if (!node.has_input(2))
    return {round_to(steps, declared == ElementType::undefined ? ElementType::u8 : declared, saturate)};
  return {quantized(steps, parameter_for(node, numbers_of(node.binding(2)), x), type_of(node.binding(2)),
                    saturate)};
}

Value dequantize(const OpNode& node) {
  const Value scale = numbers_of(node.binding(1));
  Value x = cast(numbers_of(node.binding(0)), DType::f32);
  if (node.has_input(2)) x = x - parameter_for(node, cast(numbers_of(node.binding(2)), DType::f32), x);
  return cast(x * parameter_for(node, cast(scale, DType::f32), x), node.dtype("output_dtype", scale.dtype()));
}

Bindings quantize_dynamically(const OpNode& node) {
  const Quantized result = quantized_dynamically(node.input(0));
  return {result.numbers, result.scale, result.zero_point};
}

// A parameter of a product's operand `x`: one for all of it, a vector along `axis`, or already shaped.
Value placed(Value parameter, Value x, int axis) {
  if (is_single(parameter)) return reshape(parameter, {});
  return parameter.rank() == 1 ? along_axis(parameter, resolve_axis(axis, x.rank()), x.rank()) : parameter;
}

Integers operand(const OpNode& node, int index, int zero_point_index, int axis) {
  const Value x = numbers_of(node.binding(index));
  if (!node.has_input(zero_point_index)) return {x};
  return {x, placed(numbers_of(node.binding(zero_point_index)), x, axis)};
}

Value integer_convolution(const OpNode& node, const Integers& x, const Integers& weights) {
  const Sliding sliding = sliding_over(node, x.numbers, taps_of(node, weights.numbers));
  return integer_conv(
      x, weights,
      {sliding.strides, sliding.dilations, sliding.before, sliding.after, node.integer("group", 1)},
      [&](Value each) { return node.context().fold(each); });
}

Value product_of_integers(const OpNode& node) {
  return integer_matmul(node.context(), operand(node, 0, 2, -2), operand(node, 1, 3, -1));
}

Value convolution_of_integers(const OpNode& node) {
  return integer_convolution(node, operand(node, 0, 2, 1), operand(node, 1, 3, 0));
}

// The QLinear operators share the order of their inputs. The operands' scales vary along the given axes.
Bindings requantize(const OpNode& node, Value sums, int left_axis, int right_axis) {
  const auto scale = [&](int index, int axis) { return placed(widened(node.input(index)), sums, axis); };
  const Value factor = scale(1, left_axis) * scale(4, right_axis) / scale(6, left_axis);
  const Value zero_point = placed(numbers_of(node.binding(7)), sums, left_axis);
  return {quantized(cast(sums, DType::f32) * factor, zero_point, type_of(node.binding(7)), true)};
}

Bindings quantized_product(const OpNode& node) {
  const auto holds_floats = [&](int index) { return is_float(numbers_of(node.binding(index)).dtype()); };
  const Integers left = operand(node, 0, 2, -2), right = operand(node, 3, 5, -1);
  return requantize(node,
                    holds_floats(0) || holds_floats(3) ? matmul(left.centered(), right.centered())
                                                       : integer_matmul(node.context(), left, right),
                    -2, -1);
}

Bindings quantized_convolution(const OpNode& node) {
  const Value sums = integer_convolution(node, operand(node, 0, 2, 1), operand(node, 3, 5, 0));
  return requantize(node, add_channel_bias(sums, node.optional_input(8)), 1, 1);
}

// As TensorRT's exporter for PyTorch writes them: float8, with no zero point.
Bindings quantize_to_float8(const OpNode& node) {
  const Value x = widened(node.input(0));
  return {round_to(x / parameter_for(node, cast(node.input(1), x.dtype()), x), ElementType::f8e4m3fn, true)};
}

Value dequantize_float8(const OpNode& node) {
  const Binding& codes = node.binding(0);
  return dequantize(node.with_inputs({reinterpreted(codes, ElementType::f8e4m3fn), node.binding(1)}));
}

}  // namespace

OpTable trt_quantization_ops() {
  return {{"TRT_FP8DequantizeLinear", dequantize_float8}, {"TRT_FP8QuantizeLinear", quantize_to_float8}};
}

OpTable quantization_ops() {
  return {
      {"ConvInteger", convolution_of_integers},
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", quantize_dynamically},
      {"MatMulInteger", product_of_integers},
      {"QLinearConv", quantized_convolution},
      {"QLinearMatMul", quantized_product},
      {"QuantizeLinear", quantize},
  };
}

}  // namespace outpace::onnx
