#include "onnx/format/wire/tensor_reader.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/fingerprint.h"
#include "base/mappings.h"
#include "base/memory.h"
#include "base/model_limits.h"
#include "onnx/format/foreign_file.h"
#include "onnx/format/wire/fields.h"
#include "onnx/format/wire/schema.h"

namespace outpace::onnx::wire {
namespace {

int64_t checked_element_count(const StoredTensor& tensor) {
  if (tensor.shape.size() > kMostAxes)
    require_rank_within_limit(tensor.shape.size(), "tensor '" + tensor.name + "'");
  double bound = 1;
  for (const int64_t extent : tensor.shape) {
    bound *= static_cast<double>(std::max<int64_t>(extent, 1));
    if (extent < 0 || bound > kMostElements) {
      fail(ErrorKind::invalid_model,
           "tensor '{}' has the impossible shape {}: an extent is negative, or there are more than 2^48 "
           "elements",
           tensor.name, outpace::to_string(tensor.shape));
    }
  }
  return element_count(tensor.shape);
}

// The integer fields hold one element each, or one byte of elements that are narrower than that.
std::string narrowed(const std::vector<int64_t>& values, int bits) {
  const size_t size = std::clamp(bits / 8, 1, 8);
  std::string bytes(values.size() * size, '\0');
  for (size_t index = 0; index < values.size(); ++index)
    std::memcpy(&bytes[index * size], &values[index], size);
  return bytes;
}

Tensor tensor_over(const Bytes& bytes, DType dtype, const Shape& shape) {
  const auto* data = reinterpret_cast<const std::byte*>(bytes.view.data());
  const bool aligned = reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0;
  if (aligned && dtype != DType::boolean && !bytes.view.empty()) {
    return {dtype, shape, std::shared_ptr<std::byte>(bytes.owner, const_cast<std::byte*>(data))};
  }
  Tensor copy(dtype, shape);
  if (dtype == DType::boolean) {
    // A file may spell true as any byte but zero.
    std::transform(bytes.view.begin(), bytes.view.end(), copy.data<uint8_t>(),
                   [](char byte) { return byte != 0; });
  } else {
    std::copy_n(data, bytes.view.size(), copy.bytes());
  }
  release_pages(bytes.view);
  return copy;
}

uint64_t parse_size(const std::string& tensor, const std::string& text, uint64_t absent) {
  if (text.empty()) return absent;
  uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) {
    fail(ErrorKind::invalid_model, "the external data of tensor '{}' has '{}' for an offset or length",
         tensor, text);
  }
  return value;
}

}  // namespace

std::pair<std::string, std::string> read_entry(std::string_view message) {
  std::pair<std::string, std::string> result;
  for (Fields field(message); field.next();) {
    if (field.number() == entry::key) result.first = field.text();
    if (field.number() == entry::value) result.second = field.text();
  }
  return result;
}

TensorReader::TensorReader(std::shared_ptr<const void> owner, DataFolder folder,
                           std::optional<Bytes> packed_data)
    : owner_(std::move(owner)), folder_(std::move(folder)), packed_data_(std::move(packed_data)) {
  static std::atomic<uint64_t> readers = 0;
  serial_ = readers++;
}

// A weight is known by where it lies, so nothing reads it to recognize it, and tied weights are one.
StoredTensor TensorReader::identified(StoredTensor tensor) const {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data.bytes());
  tensor.data = tensor.data.known_as(fingerprint_of("stored", serial_, address, tensor.data.byte_size()));
  return tensor;
}

const Bytes& TensorReader::external_file(const std::string& tensor, const std::string& location) {
  if (packed_data_) return *packed_data_;
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  const std::string file = folder_.file_at(location, tensor);
  try {
    return files_.emplace(location, map_file(file)).first->second;
  } catch (const Error& error) {
    fail(error.kind(), "{}. It holds the data of tensor '{}', and belongs beside the model; copy it there",
         error.what(), tensor);
  }
}

Bytes TensorReader::external_data(const std::string& tensor, Entries entries, int64_t byte_size) {
  if (byte_size == 0) return {{}, owner_};  // writers may leave no file for nothing
  const Bytes& file = external_file(tensor, entries["location"]);
  const uint64_t offset = parse_size(tensor, entries["offset"], 0);
  const uint64_t stated = parse_size(tensor, entries["length"], 0);
  const uint64_t length = stated == 0 ? byte_size : stated;  // as onnxruntime reads it
  if (offset > file.view.size() || length > file.view.size() - offset) {
    const std::string reason = why_not_fetched(file.view);
    fail(ErrorKind::invalid_model, "'{}' ends before the data of tensor '{}' does: {}", entries["location"],
         tensor, reason.empty() ? "it may be incompletely copied, or belong to another model" : reason);
  }
  return {file.view.substr(offset, length), file.owner};
}

StoredTensor TensorReader::read(std::string_view message) {
  StoredTensor result;
  Bytes bytes{{}, owner_};
  std::string reals;
  std::vector<int64_t> integers;
  Entries entries;
  bool external = false;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case tensor::name: result.name = field.text(); break;
      case tensor::dims: field.append_integers(result.shape); break;
      case tensor::data_type: result.type = static_cast<ElementType>(field.integer()); break;
      case tensor::raw_data: bytes.view = field.bytes(); break;
      case tensor::float_data: field.append_fixed(reals, 4); break;
      case tensor::double_data: field.append_fixed(reals, 8); break;
      case tensor::int32_data:
      case tensor::int64_data:
      case tensor::uint64_data: field.append_integers(integers); break;
      case tensor::string_data: result.strings.push_back(field.text()); break;
      case tensor::external_data: {
        auto [key, value] = read_entry(field.bytes());
        entries[key] = std::move(value);
        break;
      }
      case tensor::data_location: external = field.integer() == kExternalLocation; break;
      default: break;
    }
  }
  if (result.type == ElementType::undefined) {
    fail(ErrorKind::invalid_model, "tensor '{}' has no element type", result.name);
  }

  const int bits = bits_of(result.type);
  const int64_t byte_size = ceil_div(checked_element_count(result) * bits, 8);
  if (external) {
    bytes = external_data(result.name, std::move(entries), byte_size);
  } else if (bytes.view.empty()) {
    bytes = Bytes::from(integers.empty() ? std::move(reals) : narrowed(integers, bits));
  }

  const auto found = static_cast<int64_t>(bytes.view.size());
  const std::optional<DType> dtype = dtype_of(result.type);
  if (dtype && found != byte_size) {
    fail(ErrorKind::invalid_model, "tensor '{}' ({} {}) needs {} bytes of data but has {}", result.name,
         name_of(result.type), outpace::to_string(result.shape), byte_size, found);
  }
  result.data = dtype ? tensor_over(bytes, *dtype, result.shape) : tensor_over(bytes, DType::u8, {found});
  return identified(std::move(result));
}

StoredTensor TensorReader::read_sparse(std::string_view message) {
  StoredTensor result;
  StoredTensor indices;
  Shape shape;
  for (Fields field(message); field.next();) {
    if (field.number() == sparse_tensor::values) result = read(field.bytes());
    if (field.number() == sparse_tensor::indices) indices = read(field.bytes());
    if (field.number() == sparse_tensor::dims) field.append_integers(shape);
  }
  if (!dtype_of(result.type)) {
    fail(ErrorKind::unsupported, "sparse tensor '{}' holds {}, which is not supported", result.name,
         name_of(result.type));
  }
  result.shape = shape;
  const int64_t count = checked_element_count(result);

  // An index is a position in the flattened tensor, or a row of coordinates.
  const Tensor values = result.data;
  const Shape limits = indices.shape.size() == 2 ? shape : Shape{count};
  const std::vector<int64_t> coordinates = indices.data.integers();
  if (coordinates.size() != values.size() * limits.size()) {
    fail(ErrorKind::invalid_model, "the indices and values of sparse tensor '{}' differ in number",
         result.name);
  }
  const int64_t bytes = count * size_of(values.dtype());
  require_within_limit(bytes <= kMostConstantBytes,
                       "sparse tensor '{}' would fold to a constant of {}, and the limit is {}", result.name,
                       byte_count(bytes), byte_count(kMostConstantBytes));
  result.data = Tensor::zeros(values.dtype(), shape);
  auto coordinate = coordinates.begin();
  for (int64_t index = 0; index < values.size(); ++index) {
    int64_t position = 0;
    for (const int64_t limit : limits) {
      if (*coordinate < 0 || *coordinate >= limit) {
        fail(ErrorKind::invalid_model, "sparse tensor '{}' has an index outside its shape", result.name);
      }
      position = position * limit + *coordinate++;
    }
    result.data.set(position, values.get(index));
  }
  return identified(std::move(result));
}

}  // namespace outpace::onnx::wire
