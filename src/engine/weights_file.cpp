#include "engine/weights_file.h"

#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace outpace {
namespace {

// A safetensors file is the length of its JSON header, that header, and the tensors' bytes.
constexpr size_t kLengthBytes = 8;

uint64_t header_length(std::string_view file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  return length;
}

Tensor tensor_of(const std::string& name, const nlohmann::json& entry, std::string_view data) {
  static const std::map<std::string, DType> kTypes = {
      {"F64", DType::f64},     {"F32", DType::f32}, {"F16", DType::f16}, {"BF16", DType::bf16},
      {"I64", DType::i64},     {"I32", DType::i32}, {"I16", DType::i16}, {"I8", DType::i8},
      {"U64", DType::u64},     {"U32", DType::u32}, {"U16", DType::u16}, {"U8", DType::u8},
      {"BOOL", DType::boolean}};
  const auto type = kTypes.find(entry.at("dtype").get<std::string>());
  if (type == kTypes.end())
    fail(ErrorKind::bad_input, "'{}' has the type {}", name, entry.at("dtype").dump());
  const auto shape = entry.at("shape").get<std::vector<int64_t>>();
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
  const Shape extents(shape.begin(), shape.end());
  if (begin > end || end > data.size() ||
      std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }) ||
      end - begin != element_count({element_count(extents), size_of(type->second)}))
    fail(ErrorKind::bad_input, "'{}' does not fit its bytes, so the file is damaged or cut short", name);
  Tensor tensor(type->second, extents);
  std::ranges::copy(data.substr(begin, end - begin), tensor.data<char>());
  return tensor;
}

Initializers read_safetensors(std::string_view file, const Initializers& current) {
  const uint64_t length = header_length(file);
  if (length > file.size() - kLengthBytes) fail(ErrorKind::bad_input, "it is cut short");
  const nlohmann::json header = nlohmann::json::parse(file.substr(kLengthBytes, length));
  Initializers weights;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    Tensor tensor = tensor_of(item.key(), item.value(), file.substr(kLengthBytes + length));
    const auto old = current.find(item.key());
    if (old != current.end() && is_float(tensor.dtype()) && is_float(old->second.data.dtype()))
      tensor = tensor.converted(old->second.data.dtype());
    weights[item.key()] = onnx::StoredTensor::of(item.key(), std::move(tensor));
  }
  return weights;
}

}  // namespace

Initializers read_weights(const std::string& path, const onnx::Source& model) {
  std::error_code unreadable;
  const Bytes file = std::filesystem::is_directory(path, unreadable) ? Bytes() : map_file(path);
  if (file.view.size() <= kLengthBytes || file.view[kLengthBytes] != '{' ||
      header_length(file.view) >> 32 != 0)
    return initializers_of(read_model_file(path).source);
  try {
    return read_safetensors(file.view, initializers_of(model));
  } catch (const std::exception& error) {
    fail(ErrorKind::bad_input, "cannot read the safetensors file '{}': {}", path, error.what());
  }
}

}  // namespace outpace
