#include <bit>

#include "onnx/import/ops/bits.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

// Pack and Unpack. A group of codes is the digits of one number, and the numbers of a row are a stream of
// bits that is cut into words.
namespace outpace::onnx {
namespace {

struct Digits {
  int64_t radix;
  Shape place_values;  // of a group's digits
  int bits;            // of a group

  int64_t per_group() const { return std::ssize(place_values); }
};

Digits read_digits(const OpNode& node) {
  const auto* bits = node.find<int64_t>("bits");
  require(bits == nullptr || (*bits >= 1 && *bits <= 8), "bits must be from 1 to 8");
  if (bits != nullptr) return {int64_t{1} << *bits, {1}, static_cast<int>(*bits)};
  Digits digits = {node.required<int64_t>("radix")};
  const int64_t size = node.required<int64_t>("group_size");
  require(digits.radix >= 2 && digits.radix <= 256 && size > 0, "radix or group_size is out of range");
  int64_t power = 1;
  while (digits.per_group() < size) {
    digits.place_values.push_back(power);
    require(!__builtin_mul_overflow(power, digits.radix, &power), "a group does not fit 63 bits");
  }
  digits.bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(power - 1)));
  return digits;
}

// The first `count` fields of `to` bits in rows of uint64 fields of `from` bits, which zeros follow.
Value recut_fields(Value x, int from, int to, int64_t count) {
  const int axis = x.rank() - 1;
  const int spanned = (to + from - 2) / from + 1;  // the most that one result overlaps
  x = pad_axis(x, axis, 0, std::max<int64_t>(count * to / from + spanned - x.extent(axis), 0));
  const Value start = iota(*x.builder, count, 0, 1) * to;
  const Value first = start / from, offset = cast(start - first * from, DType::u64);
  Value fields = map(Op::shift_right, {take(x, first, axis), offset});
  for (int next = 1; next < spanned; ++next)
    fields = fields | map(Op::shift_left, {take(x, first + next, axis), next * from - offset});
  return low_bits(fields, to);
}

int bits_of_word(DType type) {
  require(type == DType::u8 || type == DType::u32, "the words must be uint8 or uint32");
  return 8 * size_of(type);
}

Value pack_codes(const OpNode& node) {
  const Digits digits = read_digits(node);
  const DType word = node.dtype("output_type", DType::u8);
  const int last = node.input(0).rank() - 1, axis = resolve_axis(node.integer("axis", -1), last + 1);
  const Value codes = cast(move_axis(node.input(0), axis, last), DType::u64);
  const int64_t groups = ceil_div(codes.extent(last), digits.per_group());
  const Value grouped = reshape(pad_axis(codes, last, 0, groups * digits.per_group() - codes.extent(last)),
                                joined({extents_between(codes, 0, last), {groups, digits.per_group()}}));
  const Value terms = grouped * integer_vector(node.builder(), digits.place_values, DType::u64);
  const Value numbers = drop_axes(reduce(Op::add, terms, {last + 1}), {last + 1});
  const int width = bits_of_word(word);
  return move_axis(
      cast(recut_fields(numbers, digits.bits, width, ceil_div(groups * digits.bits, width)), word), last,
      axis);
}

Value unpack_codes(const OpNode& node) {
  const Digits digits = read_digits(node);
  const int last = node.input(0).rank() - 1, axis = resolve_axis(node.integer("axis", -1), last + 1);
  const Value words = move_axis(node.input(0), axis, last);
  const int width = bits_of_word(words.dtype());
  const int64_t count = element_count({node.known_integer(1)}), groups = ceil_div(count, digits.per_group());
  require(words.extent(last) == ceil_div(groups * digits.bits, width), "{} codes do not fill {} words", count,
          words.extent(last));
  const Value numbers =
      insert_axis(recut_fields(cast(words, DType::u64), width, digits.bits, groups), last + 1);
  const Value shifted = numbers / integer_vector(node.builder(), digits.place_values, DType::u64);
  const Value codes = reshape(map(Op::rem, {shifted, bits_like(shifted, digits.radix)}),
                              joined({extents_between(words, 0, last), {groups * digits.per_group()}}));
  return move_axis(cast(slice_axis(codes, last, 0, count), DType::u8), last, axis);
}

}  // namespace

OpTable packing_ops() { return {{"Pack", pack_codes}, {"Unpack", unpack_codes}}; }

}  // namespace outpace::onnx
