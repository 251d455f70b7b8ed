// The tensor-core instructions of a single warp, from Ampere on.
//
// With g = lane / 4 and c = 2 * (lane % 4), a thread's four sums are columns c and c + 1 of rows g and g + 8.
#pragma once

#include "common.cuh"

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Four matrices of 8 rows of 16 bytes. Each lane names one row.
DEVICE void load_matrices(u32 (&parts)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(shared_address(row))
               : "memory");
}

DEVICE void load_matrices_transposed(u32 (&parts)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(shared_address(row))
               : "memory");
}

// Rounds an f32 to TF32, and leaves a pair of halves as it is.
template <typename T>
DEVICE u32 as_operand(u32 bits) {
  if constexpr (!kIsHalf<T>) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

template <typename T>
DEVICE void mma(f32 (&sums)[4], const u32 (&left)[4], u32 right_low, u32 right_high) {
#define MMA(shape_and_types)                                                                                 \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                           \
      : "r"(as_operand<T>(left[0])), "r"(as_operand<T>(left[1])), "r"(as_operand<T>(left[2])),               \
        "r"(as_operand<T>(left[3])), "r"(as_operand<T>(right_low)), "r"(as_operand<T>(right_high)))
  if constexpr (kSame<T, f16>) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (kSame<T, bf16>) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
#undef MMA
}
