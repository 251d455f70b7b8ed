#pragma once

#include "cpu/lowering.h"

namespace outpace::cpu {

// Adds the kernel of a scan, sort, scatter, suppression, recurrence or custom call.
void lower_routine(Lowering& lowering, const Step& step);

Kernel sort_kernel(const Step& step, DType dtype, int available_threads);
Kernel suppress_kernel(const Step& step, int available_threads);
Kernel fourier_kernel(const Step& step, int available_threads);

// The first element of a routine's operand or result.
template <typename T>
T* elements_of(const Memory& memory, const View& view) {
  return reinterpret_cast<T*>(memory.buffers[view.buffer]) + view.offset;
}

// Calls `make` with a value of `dtype`, which is one that routines compute in.
template <typename Make>
Kernel with_routine_type(DType dtype, const Make& make) {
  switch (dtype) {
    case DType::f32: return make(float{});
    case DType::f64: return make(double{});
    case DType::i32: return make(int32_t{});
    case DType::i64: return make(int64_t{});
    default: return make(uint64_t{});
  }
}

void lower_recurrence(Lowering& lowering, const Step& step);

}  // namespace outpace::cpu
