#include "api/tensors.h"

#include <algorithm>
#include <utility>

#include "api/status.h"
#include "base/strided.h"
#include "onnx/format/narrow_type.h"

namespace outpace::api {
namespace {

constexpr size_t kMostAxes = 64;

onnx::ElementType element_type(outpace_type type) { return static_cast<onnx::ElementType>(type); }

}  // namespace

std::optional<DType> storage_of(outpace_type type) { return onnx::port_dtype(element_type(type)); }

outpace_type type_of(const onnx::ValueInfo& output, DType stored) {
  const bool as_bytes = stored == DType::u8 && onnx::is_narrow(output.type);
  return static_cast<outpace_type>(as_bytes ? output.type : onnx::element_type_of(stored));
}

Shape shape_from(const int64_t* extents, size_t rank) {
  if (rank > kMostAxes)
    fail(ErrorKind::bad_input, "a shape has {} axes, and the limit is {}", rank, kMostAxes);
  if (rank == 0) return {};
  Shape shape(given(extents, "a shape"), extents + rank);
  if (std::ranges::min(shape) < 0) {
    fail(ErrorKind::bad_input, "the shape {} has a negative extent", to_string(shape));
  }
  return shape;
}

CallerTensor::CallerTensor(const outpace_tensor& tensor, std::string_view role, std::string_view name)
    : raw(tensor), role(role), name(name), shape(shape_from(tensor.shape, tensor.rank)) {
  const std::optional<DType> storage = storage_of(raw.type);
  if (!storage)
    refuse(fmt::format("is of {}, which no tensor can hold", onnx::name_of(element_type(raw.type))));
  dtype = *storage;
}

void CallerTensor::refuse(std::string_view complaint) const {
  fail(ErrorKind::bad_input, "{} '{}' {}.", role, name, complaint);
}

void CallerTensor::require_data() const {
  if (raw.data == nullptr && byte_size() > 0) refuse("has no data");
}

void CallerTensor::require_compatible(const onnx::ValueInfo& port) const {
  const onnx::ElementType type = element_type(raw.type);
  if (type == port.type) return;
  if (onnx::is_narrow(port.type) ? raw.type == OUTPACE_UINT8 : !onnx::is_narrow(type)) return;
  refuse(fmt::format("is {0}, but the model takes {1}. Convert the data to {1}", onnx::name_of(type),
                     onnx::name_of(port.type)));
}

bool CallerTensor::is_dense() const {
  if (raw.strides == nullptr || element_count(shape) == 0) return true;
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && raw.strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

bool CallerTensor::is_aligned() const { return reinterpret_cast<uintptr_t>(raw.data) % size_of(dtype) == 0; }

Shape CallerTensor::strides() const {
  return raw.strides != nullptr ? Shape(raw.strides, raw.strides + raw.rank) : row_major_strides(shape);
}

std::shared_ptr<std::byte> CallerTensor::borrowed() const {
  return {std::shared_ptr<void>(), static_cast<std::byte*>(raw.data)};
}

Tensor CallerTensor::dense_on_host() const {
  if (byte_size() == 0) return {dtype, shape};
  if (is_dense() && is_aligned()) return {dtype, shape, borrowed()};
  Tensor dense(dtype, shape);
  Shape extents = shape, steps = strides();
  int unit = size_of(dtype);
  if (!is_aligned()) {  // each element becomes a row of bytes
    for (int64_t& step : steps) step *= unit;
    extents.push_back(std::exchange(unit, 1));
    steps.push_back(1);
  }
  copy_strided(dense.bytes(), row_major_strides(extents), borrowed().get(), steps, extents, unit);
  return dense;
}

}  // namespace outpace::api

size_t outpace_type_size(outpace_type type) {
  const std::optional<outpace::DType> storage = outpace::api::storage_of(type);
  return storage ? outpace::size_of(*storage) : 0;
}
