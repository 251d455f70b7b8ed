#include "onnx/format/element_type.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace outpace::onnx {
namespace {

struct Description {
  std::string_view name;
  int bits;
  std::optional<DType> dtype;
};

// Indexed by ElementType.
constexpr std::array<Description, 29> kDescriptions = {{
    {"undefined", 0},
    {"float32", 32, DType::f32},
    {"uint8", 8, DType::u8},
    {"int8", 8, DType::i8},
    {"uint16", 16, DType::u16},
    {"int16", 16, DType::i16},
    {"int32", 32, DType::i32},
    {"int64", 64, DType::i64},
    {"string", 0},
    {"bool", 8, DType::boolean},
    {"float16", 16, DType::f16},
    {"float64", 64, DType::f64},
    {"uint32", 32, DType::u32},
    {"uint64", 64, DType::u64},
    {"complex64", 64},
    {"complex128", 128},
    {"bfloat16", 16, DType::bf16},
    {"float8e4m3fn", 8},
    {"float8e4m3fnuz", 8},
    {"float8e5m2", 8},
    {"float8e5m2fnuz", 8},
    {"uint4", 4},
    {"int4", 4},
    {"float4e2m1", 4},
    {"float8e8m0", 8},
    {"uint2", 2},
    {"int2", 2},
    {"float6e2m3", 6},
    {"float6e3m2", 6},
}};

const Description& describe(ElementType type) {
  const auto index = static_cast<size_t>(type);
  return kDescriptions[index < kDescriptions.size() ? index : 0];
}

}  // namespace

std::optional<DType> dtype_of(ElementType type) { return describe(type).dtype; }

ElementType element_type_of(DType dtype) {
  const auto* found = std::ranges::find(kDescriptions, std::optional(dtype), &Description::dtype);
  return static_cast<ElementType>(found - kDescriptions.begin());
}

std::string name_of(ElementType type) {
  if (static_cast<size_t>(type) >= kDescriptions.size())
    return "type " + std::to_string(static_cast<int>(type));
  return std::string(describe(type).name);
}

int bits_of(ElementType type) { return describe(type).bits; }

}  // namespace outpace::onnx
