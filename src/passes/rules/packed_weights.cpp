// Keeps the weights of a product in 4 or 8 bits where only they are quantized. It goes by the arithmetic, so
// MatMulNBits and DequantizeLinear come to the same.

#include <algorithm>
#include <cmath>
#include <span>

#include "passes/quantized_values.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

// Fewer weights are faster as floats, and take little memory.
constexpr int64_t kFewestWeights = 1 << 14;
constexpr int64_t kBlockMultiple = 8;

// One number for each block of a matrix's depth.
struct ByBlock {
  Value numbers;
  int64_t block;
};

std::optional<ByBlock> as_blocks(Value parameter, int depth_axis) {
  const int64_t depth = parameter.extent(depth_axis);
  Value value = compact(parameter);
  if (value.extent(depth_axis) == 1) return ByBlock{value, depth};
  if (value.kind() == Kind::slice) {
    if (attributes_of<Slice>(value) != Slice{{0, 0}, {1, 1}}) return std::nullopt;
    value = value.input(0);
  }
  if (value.kind() != Kind::reshape || value.input(0).rank() != 3) return std::nullopt;
  const Value repeated = value.input(0), source = compact(repeated);
  const int64_t block = repeated.extent(depth_axis + 1);
  if (source.extent(depth_axis + 1) != 1 || repeated.extent(depth_axis) != ceil_div(depth, block) ||
      repeated.extent(depth_axis == 0 ? 2 : 0) != parameter.extent(1 - depth_axis) ||
      value.extent(1 - depth_axis) != parameter.extent(1 - depth_axis))
    return std::nullopt;
  Shape shape = source.shape();
  shape.erase(shape.begin() + depth_axis + 1);
  return ByBlock{reshape(source, shape), block};
}

bool fits_four_bits(const Tensor& codes) {
  const int offset = codes.dtype() == DType::i8 ? 8 : 0;
  uint8_t all = 0;
  for (const uint8_t code : std::span(codes.data<uint8_t>(), codes.size())) all |= code + offset;
  return all < 16;
}

bool holds_bytes(const Tensor& floats) {
  return std::ranges::all_of(std::span(floats.data<float>(), floats.size()), [](float each) {
    return each >= 0 && each <= UINT8_MAX && each == std::floor(each);
  });
}

Proposal pack_weights(Rewrite& rewrite, Value root) {
  const Value x = root.input(0);
  Value weights = root.input(1);
  if (!multiplies_floats(root) || root.dtype() == DType::f64 || root.rank() != 2 ||
      !rewrite.is_constant(weights) || element_count_of(weights) < kFewestWeights)
    return std::nullopt;
  int depth_axis = 0;
  for (; weights.kind() == Kind::permute || (is_map(weights, Op::cast) && is_float(weights.input(0).dtype()));
       weights = weights.input(0)) {
    if (weights.kind() == Kind::permute) depth_axis = attributes_of<Permute>(weights).order[depth_axis];
  }
  if (!is_map(weights, Op::mul) || weights.dtype() != DType::f32) return std::nullopt;
  const bool is_shifted = is_map(weights.input(0), Op::sub);
  const Value wide = is_shifted ? weights.input(0).input(0) : weights.input(0);
  if (!is_map(wide, Op::cast) || !is_byte(wide.input(0).dtype()) || as_dequantized(rewrite, x))
    return std::nullopt;
  const Value zero = broadcast(x.builder->scalar(DType::f32, 0), weights.shape());
  const std::optional<ByBlock> scales = as_blocks(weights.input(1), depth_axis),
                               zero_points =
                                   as_blocks(is_shifted ? weights.input(0).input(1) : zero, depth_axis);
  const int64_t depth = x.extent(1), columns = root.extent(1);
  if (!scales || !zero_points || (zero_points->block != scales->block && zero_points->block != depth) ||
      (scales->block < depth && scales->block % kBlockMultiple != 0))
    return rewrite.decline("the weights' scales are not by blocks of the depth");

  const int per_byte = rewrite.satisfies(wide.input(0), "four bits", fits_four_bits) ? 2 : 1;
  const double offset = wide.input(0).dtype() == DType::u8 ? 0 : (per_byte == 2 ? 8 : 128);
  if (!rewrite.satisfies(zero_points->numbers + offset, "bytes", holds_bytes))
    return rewrite.decline("the weights' zero points are not whole");
  // Each part ends in arithmetic, so that it is folded into this layout.
  const int64_t padded = round_up(columns, per_byte);
  const auto by_column = [&](Value part, int64_t width) {
    part = broadcast(depth_axis == 0 ? permute(part, {1, 0}) : part, {columns, width});
    return pad(part, {0, 0}, {padded - columns, 0}, x.builder->scalar(part.dtype(), 0));
  };
  const int64_t blocks = ceil_div(depth, scales->block);
  Value codes = by_column(cast(wide.input(0), DType::u8), depth) + offset;
  if (per_byte == 2) {
    const auto half = [&](int64_t first) { return slice(codes, {first, 0}, {2, 1}, {padded / 2, depth}); };
    codes = half(0) + half(1) * 16.0;
  }
  Value stored_scales = scales->numbers;
  Value source = stored_scales;
  while (source.kind() == Kind::reshape) source = source.input(0);
  if (is_map(source, Op::cast) && is_half(source.input(0).dtype()))
    stored_scales = cast(stored_scales, source.input(0).dtype());
  const Value product = packed_matmul(x, codes, by_column(stored_scales, blocks) * 1.0,
                                      cast(by_column(zero_points->numbers + offset, blocks), DType::u8),
                                      {per_byte, scales->block});
  return slice_axis(product, 1, 0, columns);
}

}  // namespace

Family packed_weight_rules() {
  return {"packed-weights", {{"pack-weights", pack_weights, Roots(Kind::matmul)}}};
}

}  // namespace outpace::passes
