#pragma once

#include <outpace/outpace.h>

#include <optional>
#include <string_view>

#include "base/tensor.h"
#include "onnx/format/source.h"

// The caller's tensors, checked and in the engine's terms.
namespace outpace::api {

// Types that the engine lacks travel as bytes. Nothing for a number that is not an outpace_type.
std::optional<DType> storage_of(outpace_type type);

// What the caller sees of an output that the engine stores as `stored`.
outpace_type type_of(const onnx::ValueInfo& output, DType stored);

// A tensor and its place, such as "input" and "x", for messages.
struct CallerTensor {
  CallerTensor(const outpace_tensor& tensor, std::string_view role, std::string_view name);

  [[noreturn]] void refuse(std::string_view complaint) const;
  void require_data() const;
  // Bytes may stand for a narrow type, but nothing else converts to or from one.
  void require_compatible(const onnx::ValueInfo& port) const;

  bool is_dense() const;
  bool is_aligned() const;
  int64_t byte_size() const { return element_count(shape) * size_of(dtype); }
  Shape strides() const;
  std::shared_ptr<std::byte> borrowed() const;
  // Of a tensor on the host. It copies only one that is not dense and aligned.
  Tensor dense_on_host() const;

  const outpace_tensor& raw;
  std::string_view role, name;
  DType dtype;
  Shape shape;
};

Shape shape_from(const int64_t* extents, size_t rank);

}  // namespace outpace::api
