#include "plugin/attributes.h"

#include "base/fingerprint.h"
#include "onnx/format/narrow_type.h"

namespace outpace::plugin {
namespace {

template <typename Item>
bool read_one(const onnx::Attribute& value, std::vector<Item>& items) {
  const auto* item = std::get_if<Item>(&value);
  if (item != nullptr) items = {*item};
  return item != nullptr;
}

template <typename Item>
bool read_list(const onnx::Attribute& value, std::vector<Item>& items) {
  const auto* list = std::get_if<std::vector<Item>>(&value);
  if (list != nullptr) items = *list;
  return list != nullptr;
}

template <typename Item>
const Item* null_if_empty(const std::vector<Item>& items) {
  return items.empty() ? nullptr : items.data();
}

}  // namespace

Attributes::Attributes(const onnx::AttributeViews& views) {
  for (const auto& [name, value] : views) {
    Storage& storage = storage_.emplace_back(Storage{std::string(name)});
    attributes_.push_back(describe(store(*value, storage), storage));
  }
}

outpace_attribute_kind Attributes::store(const onnx::Attribute& value, Storage& storage) {
  if (read_one(value, storage.floats)) return OUTPACE_ATTRIBUTE_FLOAT;
  if (read_one(value, storage.ints)) return OUTPACE_ATTRIBUTE_INT;
  if (read_one(value, storage.strings)) return OUTPACE_ATTRIBUTE_STRING;
  if (read_list(value, storage.floats)) return OUTPACE_ATTRIBUTE_FLOATS;
  if (read_list(value, storage.ints)) return OUTPACE_ATTRIBUTE_INTS;
  if (read_list(value, storage.strings)) return OUTPACE_ATTRIBUTE_STRINGS;
  const auto* stored = std::get_if<onnx::StoredTensor>(&value);
  if (stored == nullptr || !onnx::port_dtype(stored->type))
    onnx::refuse("attribute '{}' is of a type that a custom operator cannot take", storage.name);
  storage.elements = onnx::is_narrow(stored->type) ? onnx::unpacked_codes(*stored) : stored->data;
  storage.elements = storage.elements.reshaped(stored->shape);
  const Shape& shape = storage.elements.shape();
  storage.tensor = {storage.elements.bytes(), static_cast<outpace_type>(stored->type), OUTPACE_HOST,
                    shape.size(), shape.data()};
  return OUTPACE_ATTRIBUTE_TENSOR;
}

outpace_attribute Attributes::describe(outpace_attribute_kind kind, Storage& storage) {
  for (const std::string& text : storage.strings) {
    storage.string_pointers.push_back(text.c_str());
    storage.string_sizes.push_back(text.size());
  }
  const bool is_tensor = kind == OUTPACE_ATTRIBUTE_TENSOR;
  return {.name = storage.name.c_str(),
          .kind = kind,
          .count = is_tensor ? 1 : storage.floats.size() + storage.ints.size() + storage.strings.size(),
          .floats = null_if_empty(storage.floats),
          .ints = null_if_empty(storage.ints),
          .strings = null_if_empty(storage.string_pointers),
          .string_sizes = null_if_empty(storage.string_sizes),
          .tensor = is_tensor ? &storage.tensor : nullptr};
}

Fingerprint Attributes::fingerprint_fields() const {
  FingerprintWriter writer;
  for (size_t index = 0; index < storage_.size(); ++index) {
    const Storage& storage = storage_[index];
    writer.write(storage.name, attributes_[index].kind, storage.floats, storage.ints, storage.strings,
                 storage.tensor.type, storage.elements.shape(), storage.elements.content());
  }
  return writer.finish();
}

}  // namespace outpace::plugin
