// Makes a caller's strided tensor dense, with its shape known only at run time.
#pragma once

#include "common.cuh"

// As in cuda/driver/interop.cpp. Axes go from the innermost out.
struct StridedSource {
  const void* data;
  i64 count, element_size, rank;
  i64 extents[32], strides[32];
};

template <typename Element>
DEVICE void move_element(void* dense, i64 to, const void* source, i64 from) {
  static_cast<Element*>(dense)[to] = static_cast<const Element*>(source)[from];
}

extern "C" __global__ void strided_copy(void* dense, const __grid_constant__ StridedSource source) {
  const i64 threads = i64{gridDim.x} * blockDim.x;
  for (i64 to = i64{blockIdx.x} * blockDim.x + threadIdx.x; to < source.count; to += threads) {
    i64 from = 0, rest = to;
    for (int axis = 0; axis < source.rank; ++axis) {
      from += rest % source.extents[axis] * source.strides[axis];
      rest /= source.extents[axis];
    }
    if (source.element_size == 1) move_element<u8>(dense, to, source.data, from);
    if (source.element_size == 2) move_element<u16>(dense, to, source.data, from);
    if (source.element_size == 4) move_element<u32>(dense, to, source.data, from);
    if (source.element_size == 8) move_element<u64>(dense, to, source.data, from);
  }
}
