#include <cmath>

#include "onnx/import/ops/bits.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

// DequantizePacked, which decodes the blocks of GGUF's formats. Every tensor here has a row for each block.
namespace outpace::onnx {
namespace {

// Reads the fields of all blocks at once. Offsets and sizes are in bytes.
struct GgufBlocks {
  Value all;

  Value bytes(int64_t offset, int64_t size) const {
    return cast(slice_axis(all, 1, offset, size), DType::i32);
  }
  Value signed_bytes(int64_t offset, int64_t size) const {
    return cast(slice_axis(all, 1, offset, size), DType::i8);
  }
  Value half_at(int64_t offset) const {
    return cast(bit_cast(cast(word(offset), DType::u16), DType::f16), DType::f32);
  }
  Value float_at(int64_t offset) const { return bit_cast(word(offset) | word(offset + 2) << 16, DType::f32); }
  Value word(int64_t offset) const { return bytes(offset, 1) | bytes(offset + 1, 1) << 8; }

  // Numbers of `bits` bits. Each run of `run` bytes gives the lowest field of all its bytes, then the next.
  Value fields(int64_t offset, int64_t size, int bits, int64_t run) const {
    const Value runs = reshape(bytes(offset, size), {all.extent(0), size / run, 1, run});
    const Value places = iota(*all.builder, 8 / bits, 2, 4, DType::i32) * bits;
    return as_matrix(low_bits(map(Op::shift_right, {runs, places}), bits), 1);
  }
};

// Each factor covers an equal run of the numbers.
Value runs_of(Value factors, Value numbers) {
  const Shape runs = {numbers.extent(0), factors.extent(1), numbers.extent(1) / factors.extent(1)};
  return reshape(broadcast(insert_axis(factors, 2), runs), numbers.shape());
}

Value scaled_runs(Value factors, Value numbers) {
  return runs_of(factors, numbers) * cast(numbers, DType::f32);
}

Value table_entries(const std::vector<double>& table, Value codes) {
  return take(constant_vector(*codes.builder, DType::f32, table), codes, 0);
}

Value nonlinear_levels(Value codes) {
  return table_entries({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

// Twice the numbers of float4e2m1, so the scales are halved.
Value doubled_float4(Value codes) {
  return table_entries({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, codes);
}

Value five_bits(const GgufBlocks& b, int64_t offset) {
  return b.fields(offset + 4, 16, 4, 16) | b.fields(offset, 4, 1, 1) << 4;
}

Value q1_0(const GgufBlocks& b) { return scaled_runs(b.half_at(0), b.fields(2, 16, 1, 1) * 2 - 1); }
Value q2_0(const GgufBlocks& b) { return scaled_runs(b.half_at(0), b.fields(2, 16, 2, 1) - 1); }
Value q4_0(const GgufBlocks& b) { return scaled_runs(b.half_at(0), b.fields(2, 16, 4, 16) - 8); }
Value q4_1(const GgufBlocks& b) { return scaled_runs(b.half_at(0), b.fields(4, 16, 4, 16)) + b.half_at(2); }
Value q5_0(const GgufBlocks& b) { return scaled_runs(b.half_at(0), five_bits(b, 2) - 16); }
Value q5_1(const GgufBlocks& b) { return scaled_runs(b.half_at(0), five_bits(b, 4)) + b.half_at(2); }
Value q8_0(const GgufBlocks& b) { return scaled_runs(b.half_at(0), b.signed_bytes(2, 32)); }
Value q8_1(const GgufBlocks& b) { return scaled_runs(b.half_at(0), b.signed_bytes(4, 32)); }
Value q8_k(const GgufBlocks& b) { return scaled_runs(b.float_at(0), b.signed_bytes(4, 256)); }
Value iq4_nl(const GgufBlocks& b) { return b.half_at(0) * nonlinear_levels(b.fields(2, 16, 4, 16)); }
Value tq2_0(const GgufBlocks& b) { return scaled_runs(b.half_at(64), b.fields(0, 64, 2, 32) - 1); }

Value q2_k(const GgufBlocks& b) {
  const Value numbers = b.fields(16, 64, 2, 32), both = b.bytes(0, 16);
  return scaled_runs(scaled_runs(b.half_at(80), low_bits(both, 4)), numbers) -
         runs_of(scaled_runs(b.half_at(82), both >> 4), numbers);
}

Value q3_k(const GgufBlocks& b) {
  const Value scales = (b.fields(96, 8, 4, 8) | b.fields(104, 4, 2, 4) << 4) - 32;
  return scaled_runs(scaled_runs(b.half_at(108), scales),
                     (b.fields(32, 64, 2, 32) | b.fields(0, 32, 1, 32) << 2) - 4);
}

// Eight scales and eight minimums of six bits share twelve bytes. The last four of each are split.
Value with_six_bit_scales(const GgufBlocks& b, Value numbers) {
  const auto factors = [&](int which) {
    const Value first = b.bytes(4 + 4 * which, 4), nibbles = low_bits(b.bytes(12, 4) >> 4 * which, 4);
    return scaled_runs(b.half_at(2 * which), concat({low_bits(first, 6), nibbles | (first >> 6) << 4}, 1));
  };
  return scaled_runs(factors(0), numbers) - runs_of(factors(1), numbers);
}

Value q4_k(const GgufBlocks& b) { return with_six_bit_scales(b, b.fields(16, 128, 4, 32)); }

Value q5_k(const GgufBlocks& b) {
  return with_six_bit_scales(b, b.fields(48, 128, 4, 32) | b.fields(16, 32, 1, 32) << 4);
}

Value q6_k(const GgufBlocks& b) {
  const Value numbers = (b.fields(0, 128, 4, 64) | b.fields(128, 64, 2, 32) << 4) - 32;
  return scaled_runs(scaled_runs(b.half_at(208), b.signed_bytes(192, 16)), numbers);
}

Value iq4_xs(const GgufBlocks& b) {
  const Value scales = (b.fields(4, 4, 4, 1) | b.fields(2, 2, 2, 1) << 4) - 32;
  return scaled_runs(scaled_runs(b.half_at(0), scales), nonlinear_levels(b.fields(8, 128, 4, 16)));
}

// A byte is a fraction of 256, whose leading digits in base three are the numbers.
Value tq1_0(const GgufBlocks& b) {
  const auto trits = [&](int64_t offset, int64_t size, const Shape& powers) {
    const Value factors = along_axis(integer_vector(*b.all.builder, powers, DType::i32), 1, 3);
    return as_matrix((low_bits(insert_axis(b.bytes(offset, size), 1) * factors, 8) * 3) >> 8, 1);
  };
  const Shape five = {1, 3, 9, 27, 81};
  return scaled_runs(b.half_at(52),
                     concat({trits(0, 32, five), trits(32, 16, five), trits(48, 4, {1, 3, 9, 27})}, 1) - 1);
}

Value mxfp4(const GgufBlocks& b) {
  std::vector<double> scales(256);
  for (int code = 0; code < 256; ++code) scales[code] = std::ldexp(1, code - 128);
  return table_entries(scales, b.bytes(0, 1)) * doubled_float4(b.fields(1, 16, 4, 16));
}

// The scales are the magnitudes of float8e4m3fn, with zero in place of its positive NaN.
Value nvfp4(const GgufBlocks& b) {
  std::vector<double> scales(256);
  for (int code = 0; code < 256; ++code) {
    const int exponent = code / 8 % 16, significand = code % 8 + (exponent > 0 ? 8 : 0);
    scales[code] = code == 127 ? 0 : std::ldexp(significand, std::max(exponent, 1) - 11);
  }
  return scaled_runs(table_entries(scales, b.bytes(0, 4)), doubled_float4(b.fields(4, 32, 4, 8)));
}

struct GgufFormat {
  int64_t elements, bytes;  // of a block
  Value (*decode)(const GgufBlocks&);
};

const std::map<std::string_view, GgufFormat> kGgufFormats = {
    {"gguf:iq4_nl", {32, 18, iq4_nl}}, {"gguf:iq4_xs", {256, 136, iq4_xs}}, {"gguf:mxfp4", {32, 17, mxfp4}},
    {"gguf:nvfp4", {64, 36, nvfp4}},   {"gguf:q1_0", {128, 18, q1_0}},      {"gguf:q2_0", {64, 18, q2_0}},
    {"gguf:q2_k", {256, 84, q2_k}},    {"gguf:q3_k", {256, 110, q3_k}},     {"gguf:q4_0", {32, 18, q4_0}},
    {"gguf:q4_1", {32, 20, q4_1}},     {"gguf:q4_k", {256, 144, q4_k}},     {"gguf:q5_0", {32, 22, q5_0}},
    {"gguf:q5_1", {32, 24, q5_1}},     {"gguf:q5_k", {256, 176, q5_k}},     {"gguf:q6_k", {256, 210, q6_k}},
    {"gguf:q8_0", {32, 34, q8_0}},     {"gguf:q8_1", {32, 36, q8_1}},       {"gguf:q8_k", {256, 292, q8_k}},
    {"gguf:tq1_0", {256, 54, tq1_0}},  {"gguf:tq2_0", {256, 66, tq2_0}},
};

Value dequantize_packed(const OpNode& node) {
  const std::string& name = node.required<std::string>("format");
  const auto found = kGgufFormats.find(name);
  if (found == kGgufFormats.end()) refuse("the format '{}' is not implemented", name);
  const GgufFormat& format = found->second;
  const Value x = node.input(0);
  const Shape& shape = node.required<Shape>("shape");
  require(!shape.empty() && shape.back() % format.elements == 0, "the last extent must be a multiple of {}",
          format.elements);
  const int64_t blocks = element_count(shape) / format.elements;
  require(x.dtype() == DType::u8 && x.shape() == Shape{blocks * format.bytes},
          "the input must be a vector of {} bytes", blocks * format.bytes);
  const Value y = format.decode({reshape(x, {blocks, format.bytes})});
  return cast(reshape(y, shape), node.dtype("output_dtype", DType::f32));
}

}  // namespace

OpTable gguf_ops() { return {{"DequantizePacked", dequantize_packed}}; }

}  // namespace outpace::onnx
