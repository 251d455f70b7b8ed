#pragma once

#include <optional>
#include <string>

#include "base/dtype.h"

namespace outpace::onnx {

// TensorProto.DataType. A file may hold later values than these.
enum class ElementType : int {
  undefined,
  f32,
  u8,
  i8,
  u16,
  i16,
  i32,
  i64,
  string,
  boolean,
  f16,
  f64,
  u32,
  u64,
  complex64,
  complex128,
  bf16,
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  u4,
  i4,
  f4e2m1,
  f8e8m0,
  u2,
  i2,
};

std::optional<DType> dtype_of(ElementType type);
ElementType element_type_of(DType dtype);
std::string name_of(ElementType type);
int bits_of(ElementType type);  // 0 for strings and unknown types

}  // namespace outpace::onnx
