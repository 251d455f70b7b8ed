// The tensor-core instructions of a single warp, and the copies that feed them.
//
// With g = lane / 4 and c = 2 * (lane % 4), a thread's four sums are columns c and c + 1 of rows g and g + 8.
#pragma once

#include "common.cuh"

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE u8* dynamic_shared() {
  extern __shared__ __align__(1024) u8 shared[];
  return shared;
}

// Copies a vector of 16 bytes to shared memory, with zeros after its first `bytes`. It has arrived once its
// batch is committed and awaited. Turing has no such instruction, and copies at once.
template <bool IsReadAgain = false>
DEVICE void start_copy(void* destination, const void* source, int bytes) {
#if OUTPACE_CAPABILITY >= 80
  const u32 address = shared_address(destination);
  if constexpr (IsReadAgain) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(bytes)
                 : "memory");
  }
#else
  *static_cast<Vector*>(destination) = first_bytes(load_vector(source, bytes > 0), bytes);
#endif
}

DEVICE void commit_copies() {
#if OUTPACE_CAPABILITY >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest `Pending` batches.
template <int Pending>
DEVICE void await_copies() {
#if OUTPACE_CAPABILITY >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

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

// Rounds an f32 to TF32, and leaves narrower numbers as they are.
template <typename T>
DEVICE u32 as_operand(u32 bits) {
  if constexpr (kSame<T, f32>) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

#define MMA(kind, shape_and_types)                                                                           \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                           \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high))

// Adds the product of 16 rows and 8 columns, each of 32 bytes, to four sums. Bytes are float8 here.
template <typename T>
DEVICE void mma(f32* sums, const u32 (&left)[4], u32 right_low, u32 right_high) {
#if OUTPACE_CAPABILITY >= 80
  if constexpr (kSame<T, f16>) {
    MMA("+f", "m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (kSame<T, bf16>) {
    MMA("+f", "m16n8k16.row.col.f32.bf16.bf16.f32");
  } else if constexpr (kSame<T, f32>) {
    MMA("+f", "m16n8k8.row.col.f32.tf32.tf32.f32");
  } else {
    MMA("+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32");
  }
#else
  static_assert(kSame<T, f16>);
  UNROLL for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[2 * half]), "r"(left[2 * half + 1]), "r"(half == 0 ? right_low : right_high));
  }
#endif
}

// The same for whole numbers, of which those on the right are signed.
template <typename T>
DEVICE void mma(i32* sums, const u32 (&left)[4], u32 right_low, u32 right_high) {
#if OUTPACE_CAPABILITY >= 80
  if constexpr (kSame<T, u8>) {
    MMA("+r", "m16n8k32.row.col.s32.u8.s8.s32");
  } else {
    MMA("+r", "m16n8k32.row.col.s32.s8.s8.s32");
  }
#else
  UNROLL for (int quarter = 0; quarter < 4; ++quarter) {
    i32* const pair = sums + quarter % 2 * 2;
    const u32 right = quarter < 2 ? right_low : right_high;
    if constexpr (kSame<T, u8>) {
      asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(pair[0]), "+r"(pair[1])
          : "r"(left[quarter]), "r"(right));
    } else {
      asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(pair[0]), "+r"(pair[1])
          : "r"(left[quarter]), "r"(right));
    }
  }
#endif
}

#undef MMA
