#include "base/tensor.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/strided.h"

namespace outpace {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kConversionsPerTask = 1 << 18;

// Touching fresh memory a small page at a time costs more than most of the work done on weights.
void* allocate(int64_t bytes) {
  const int64_t alignment = bytes >= 4 * kHugePage ? kHugePage : kAlignment;
  // The size is not rounded up, so that AddressSanitizer sees where the tensor ends.
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes == 0 ? 1 : bytes) != 0) return nullptr;
  if (alignment == kHugePage) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

void convert_range(const Tensor& from, Tensor& to, int64_t begin, int64_t end) {
  const auto converts = [&](DType source, DType target) {
    return from.dtype() == source && to.dtype() == target;
  };
  if (converts(DType::f32, DType::f16)) {
    to_f16(from.data<float>() + begin, to.data<uint16_t>() + begin, end - begin);
  } else if (converts(DType::f32, DType::bf16)) {
    to_bf16(from.data<float>() + begin, to.data<uint16_t>() + begin, end - begin);
  } else if (converts(DType::f16, DType::f32)) {
    for (int64_t i = begin; i < end; ++i) to.data<float>()[i] = from_f16(from.data<uint16_t>()[i]);
  } else if (converts(DType::f32, DType::f64)) {
    for (int64_t i = begin; i < end; ++i) to.data<double>()[i] = from.data<float>()[i];
  } else if (converts(DType::f64, DType::f32)) {
    for (int64_t i = begin; i < end; ++i) to.data<float>()[i] = static_cast<float>(from.data<double>()[i]);
  } else {
    for (int64_t i = begin; i < end; ++i) to.set(i, convert(from.get(i), from.dtype(), to.dtype()));
  }
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  void* memory = fits_host_memory(byte_size()) ? allocate(byte_size()) : nullptr;
  if (memory == nullptr) {
    fail_for_host_memory(byte_size(),
                         fmt::format("a {} tensor of shape {}", name_of(dtype_), to_string(shape_)));
  }
  data_.reset(static_cast<std::byte*>(memory), [](std::byte* bytes) { std::free(bytes); });
}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor result(dtype, std::move(shape));
  std::memset(result.bytes(), 0, result.byte_size());
  return result;
}

Tensor Tensor::of(DType dtype, Shape shape, const std::vector<double>& values) {
  Tensor result(dtype, std::move(shape));
  ensure(result.size() == values.size(), "a tensor is given one value for each element");
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, Scalar::of(dtype, values[i]));
  return result;
}

Tensor Tensor::of_integers(Shape shape, const std::vector<int64_t>& values) {
  Tensor result(DType::i64, std::move(shape));
  ensure(result.size() == values.size(), "a tensor is given one value for each element");
  for (int64_t i = 0; i < result.size(); ++i) result.data<int64_t>()[i] = values[i];
  return result;
}

Scalar Tensor::get(int64_t index) const {
  switch (dtype_) {
    case DType::f32: return {.real = data<float>()[index]};
    case DType::f16: return {.real = from_f16(data<uint16_t>()[index])};
    case DType::bf16: return {.real = from_bf16(data<uint16_t>()[index])};
    case DType::f64: return {.real = data<double>()[index]};
    case DType::i8: return {.integer = data<int8_t>()[index]};
    case DType::i16: return {.integer = data<int16_t>()[index]};
    case DType::i32: return {.integer = data<int32_t>()[index]};
    case DType::u8: return {.integer = data<uint8_t>()[index]};
    case DType::u16: return {.integer = data<uint16_t>()[index]};
    case DType::u32: return {.integer = data<uint32_t>()[index]};
    case DType::boolean: return {.integer = data<uint8_t>()[index] != 0};
    case DType::i64:
    case DType::u64: break;
  }
  return {.integer = data<int64_t>()[index]};
}

void Tensor::set(int64_t index, Scalar value) {
  switch (dtype_) {
    case DType::f32: data<float>()[index] = static_cast<float>(value.real); break;
    case DType::f16: data<uint16_t>()[index] = to_f16(static_cast<float>(value.real)); break;
    case DType::bf16: data<uint16_t>()[index] = to_bf16(static_cast<float>(value.real)); break;
    case DType::f64: data<double>()[index] = value.real; break;
    case DType::i8:
    case DType::u8: data<uint8_t>()[index] = static_cast<uint8_t>(value.integer); break;
    case DType::i16:
    case DType::u16: data<uint16_t>()[index] = static_cast<uint16_t>(value.integer); break;
    case DType::i32:
    case DType::u32: data<uint32_t>()[index] = static_cast<uint32_t>(value.integer); break;
    case DType::i64:
    case DType::u64: data<int64_t>()[index] = value.integer; break;
    case DType::boolean: data<uint8_t>()[index] = value.integer != 0; break;
  }
}

double Tensor::real_at(int64_t index) const { return convert(get(index), dtype_, DType::f64).real; }

std::vector<int64_t> Tensor::integers() const {
  const int64_t bytes = size_ * size_of(DType::i64);
  if (!fits_host_memory(bytes)) fail_for_host_memory(bytes, "a list of integers");
  std::vector<int64_t> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = convert(get(i), dtype_, DType::i64).integer;
  return values;
}

Tensor Tensor::reshaped(Shape shape) const {
  ensure(element_count(shape) == size_, "reshaping a tensor keeps its element count");
  Tensor result(dtype_, std::move(shape), data_);
  result.identity_ = identity_;
  return result;
}

// Small constants always go by their bytes, so that equal ones merge.
Tensor Tensor::known_as(const Fingerprint& identity) const {
  constexpr int64_t kMostHashedBytes = 4096;
  Tensor result = *this;
  if (byte_size() > kMostHashedBytes) result.identity_ = identity;
  return result;
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, shape_);
  parallel_ranges(size_, kConversionsPerTask,
                  [&](int64_t begin, int64_t end) { convert_range(*this, result, begin, end); });
  return result;
}

Tensor Tensor::gathered(const Shape& shape, const Shape& strides, int64_t offset) const {
  ensure(shape.size() == strides.size(), "a strided view has one stride for each axis");
  Tensor result(dtype_, shape);
  if (result.size() == 0) return result;
  int64_t lowest = offset;
  int64_t highest = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? lowest : highest) += (shape[axis] - 1) * strides[axis];
  }
  ensure(lowest >= 0 && highest < size_, "a strided view stays inside its tensor");
  const int element_size = size_of(dtype_);
  copy_strided(result.bytes(), row_major_strides(shape), bytes() + offset * element_size, strides, shape,
               element_size);
  return result;
}

}  // namespace outpace
