#include "base/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/files.h"

namespace outpace {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostNumpyAxes = 64;
constexpr std::array kNumpyTypes = {DType::f32, DType::f16, DType::f64, DType::i8,
                                    DType::i16, DType::i32, DType::i64, DType::u8,
                                    DType::u16, DType::u32, DType::u64, DType::boolean};

struct Header {
  DType dtype;
  bool big_endian, fortran_order;
  Shape shape;
};

// Such as "f4". The names of the types start with NumPy's letter for their kind.
std::string type_code(DType dtype) { return fmt::format("{}{}", name_of(dtype).front(), size_of(dtype)); }

[[noreturn]] void reject(std::string_view reason) { throw Error(ErrorKind::bad_input, std::string(reason)); }

std::string_view trimmed(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\n"), text.size()));
}

// The text from the value of `key` onward, in a Python dictionary literal.
std::string_view value_of(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == std::string_view::npos) reject(fmt::format("its header has no '{}'", key));
  return trimmed(dictionary.substr(colon + 1));
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(')) reject("its header's shape is malformed");
  Shape shape;
  for (text = trimmed(text.substr(1)); !text.starts_with(')');) {
    int64_t extent = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), extent);
    if (error != std::errc() || extent < 0) reject("its header's shape is malformed");
    if (shape.size() == kMostNumpyAxes) reject("its header's shape has more axes than NumPy allows");
    shape.push_back(extent);
    text.remove_prefix(end - text.data());
    if (text.starts_with('L')) text.remove_prefix(1);  // as Python 2 wrote integers
    text = trimmed(text);
    if (text.starts_with(',')) text = trimmed(text.substr(1));
  }
  return shape;
}

Header parse_header(std::string_view dictionary) {
  std::string_view code = value_of(dictionary, "descr");
  if (!code.starts_with('\'') && !code.starts_with('"')) reject("it holds records; save one plain array");
  code = code.substr(1, code.find(code.front(), 1) - 1);
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  for (const DType dtype : kNumpyTypes) {
    if (code != type_code(dtype)) continue;
    return {dtype, big_endian, value_of(dictionary, "fortran_order").starts_with("True"),
            parse_shape(value_of(dictionary, "shape"))};
  }
  if (code == "O") reject("it holds Python objects; save one array of numbers, or several with numpy.savez");
  if (code == "V2") reject("its type has no name in NumPy, as with bfloat16; save it as float32");
  reject(fmt::format("its elements are of type '{}'; save floats, integers or booleans", code.substr(0, 16)));
}

// Removes `count` bytes from the front of `bytes` and returns them.
std::string_view take_front(std::string_view& bytes, size_t count) {
  if (bytes.size() < count)
    reject(fmt::format("it is cut short by at least {} bytes; copy it again", count - bytes.size()));
  const std::string_view front = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return front;
}

}  // namespace

bool starts_as_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor parse_npy(std::string_view bytes) {
  if (!starts_as_npy(bytes)) reject("it is not in NumPy's .npy format; write it with numpy.save");
  const int version = static_cast<uint8_t>(take_front(bytes, kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3)
    reject(fmt::format("it is in format {}, and only 1 to 3 are known", version));
  const std::string_view length_field = take_front(bytes, version == 1 ? 2 : 4);
  uint32_t header_length = 0;
  std::memcpy(&header_length, length_field.data(), length_field.size());
  const Header header = parse_header(take_front(bytes, header_length));

  const int element_size = size_of(header.dtype);
  const std::string_view elements = take_front(bytes, element_count(header.shape) * element_size);
  Tensor tensor(header.dtype, header.shape);
  std::memcpy(tensor.bytes(), elements.data(), elements.size());
  for (int64_t i = 0; header.big_endian && i < tensor.size(); ++i) {
    std::reverse(tensor.bytes() + i * element_size, tensor.bytes() + (i + 1) * element_size);
  }
  for (int64_t i = 0; header.dtype == DType::boolean && i < tensor.size(); ++i) {
    tensor.set(i, tensor.get(i));  // true may be any byte but zero
  }
  if (!header.fortran_order) return tensor;
  const Shape reversed_strides = row_major_strides({header.shape.rbegin(), header.shape.rend()});
  return tensor.gathered(header.shape, {reversed_strides.rbegin(), reversed_strides.rend()}, 0);
}

void write_npy(const std::string& path, const Tensor& tensor) {
  const Tensor stored = tensor.dtype() == DType::bf16 ? tensor.converted(DType::f32) : tensor;
  std::string extents;
  for (const int64_t extent : stored.shape()) extents += fmt::format("{}, ", extent);
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                  size_of(stored.dtype()) == 1 ? '|' : '<', type_code(stored.dtype()), extents);
  constexpr int64_t kPrefixSize = kMagic.size() + 4;
  header.resize(round_up(kPrefixSize + std::ssize(header) + 1, 64) - kPrefixSize - 1, ' ');
  header += '\n';
  ensure(header.size() <= 0xffff, "a tensor's shape fits a .npy header");
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() & 0xff),
                                          static_cast<char>(header.size() >> 8)};
  write_file(path, {kMagic, version_and_length, header, stored.content()});
}

}  // namespace outpace
