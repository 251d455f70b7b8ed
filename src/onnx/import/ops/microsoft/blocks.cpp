#include <cmath>

#include "onnx/import/ops/bits.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/narrow.h"
#include "onnx/import/ops/quantization.h"
#include "onnx/import/ops/table.h"

// Weights of a few bits with a scale for each block, as onnxruntime's weight-only quantizers write them.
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
  if (node.flag("weight_prepacked"))
    refuse("weights that are packed for one kind of GPU are not implemented");
  const int bits = bits_per_weight(node);
  const int64_t columns = node.required<int64_t>("N");
  require(columns > 0, "N must be positive");
  Value scales = rows_of(node.input(2), columns);
  Value zero_points = node.builder().scalar(DType::f32, std::ldexp(1, bits - 1));
  if (node.has_input(3)) zero_points = rows_of(node.input(3), columns);
  if (zero_points.dtype() == DType::u8) zero_points = unpacked(zero_points, bits, scales.extent(1));
  const Value numbers = unpacked(rows_of(node.input(1), columns), bits, node.required<int64_t>("K"));
  int64_t block = node.required<int64_t>("block_size");
  if (node.has_input(4)) {  // names the block of each column, which is then a block of its own
    const Value blocks = slice_axis(along_axis(node.input(4), 0, 1), 0, 0, numbers.extent(1));
    checked_range(node, blocks, 0, scales.extent(1) - 1, "entry of g_idx");
    zero_points = take(broadcast(zero_points, scales.shape()), blocks, 1);
    scales = take(scales, blocks, 1);
    block = 1;
  }
  const Value weights = dequantized_blocks(numbers, scales, zero_points, 1, block);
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

// The numbers of bitsandbytes' two codes, as fractions of a block's largest magnitude.
std::vector<double> bitsandbytes_levels(int64_t type) {
  require(type == 0 || type == 1, "quant_type must be 0 or 1");
  if (type == 1) {
    return {-1,
            -0.6961928009986877,
            -0.5250730514526367,
            -0.39491748809814453,
            -0.28444138169288635,
            -0.18477343022823334,
            -0.09105003625154495,
            0,
            0.07958029955625534,
            0.16093020141124725,
            0.24611230194568634,
            0.33791524171829224,
            0.44070982933044434,
            0.5626170039176941,
            0.7229568362236023,
            1};
  }
  std::vector<double> levels;
  for (const double sign : {1, -1}) {
    for (const double twelfths : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0})
      levels.push_back(sign * twelfths / 12);
  }
  return levels;
}

// The blocks run through the whole of [N, K], and the high half of a byte comes first.
Value product_with_bitsandbytes(const OpNode& node) {
  node.ignore("training_mode");
  const Shape shape = {node.required<int64_t>("N"), node.required<int64_t>("K")};
  const Value bytes = cast(along_axis(node.input(1), 0, 2), DType::i32);
  const Value codes = along_axis(concat({bytes >> 4, low_bits(bytes, 4)}, 1), 0, 1);
  const Value levels =
      constant_vector(node.builder(), DType::f32, bitsandbytes_levels(node.required<int64_t>("quant_type")));
  const Value numbers = take(levels, slice_axis(codes, 0, 0, element_count(shape)), 0);
  const Value weights =
      reshape(dequantized_blocks(numbers, along_axis(node.input(2), 0, 1), scalar_like(numbers, 0), 0,
                                 node.required<int64_t>("block_size")),
              shape);
  return matmul(node.input(0), node.flag("transB", true) ? transposed(weights) : weights);
}

}  // namespace

OpTable microsoft_block_ops() {
  return {
      {"GatherBlockQuantized", gather_from_blocks},
      {"MatMulBnb4", product_with_bitsandbytes},
      {"MatMulNBits", product_with_blocks},
  };
}

}  // namespace outpace::onnx
