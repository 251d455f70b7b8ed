#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "base/dtype.h"
#include "base/hash.h"
#include "base/shape.h"

namespace outpace {

// A dense row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  Tensor(DType dtype, Shape shape);  // uninitialized, aligned to 64 bytes
  // Borrows `data`, which is aligned to the element size and which the pointer keeps alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> data);

  static Tensor zeros(DType dtype, Shape shape);
  static Tensor of(DType dtype, Shape shape, const std::vector<double>& values);
  static Tensor of_integers(Shape shape, const std::vector<int64_t>& values);  // i64

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype_); }
  std::byte* bytes() const { return data_.get(); }
  std::string_view content() const { return {data<char>(), static_cast<size_t>(byte_size())}; }
  template <typename T>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }

  Scalar get(int64_t index) const;
  void set(int64_t index, Scalar value);
  double real_at(int64_t index) const;  // any type, as a double
  std::vector<int64_t> integers() const;

  Tensor reshaped(Shape shape) const;   // shares the elements
  Tensor converted(DType dtype) const;  // shares them if the type is the same; fast from f32 to f16 and bf16
  // The dense copy of the elements at `offset + dot(index, strides)`. Strides may be zero or negative.
  Tensor gathered(const Shape& shape, const Shape& strides, int64_t offset) const;

  // How caches and back ends recognize a constant: equal identities mean equal bytes. It is a hash of the
  // bytes, unless the tensor is large and has been given one, which spares reading it.
  Fingerprint identity() const { return identity_ ? *identity_ : hash_bytes(content()); }
  Tensor known_as(const Fingerprint& identity) const;  // the elements must not change from now on
  Fingerprint fingerprint_fields() const { return identity(); }

 private:
  DType dtype_ = DType::f32;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
  std::optional<Fingerprint> identity_;
};

}  // namespace outpace
