// What the kernels take from CUDA, for the host compiler.
#pragma once

#include <math.h>

#include "gpu_thread.h"

static const outpace::testing::GpuThread* running;

#define __device__
#define __global__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time
#define threadIdx (running->thread)
#define blockIdx (running->block)
#define gridDim (running->blocks)

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(static_cast<int>(bits)); }
inline void atomicMax(int* place, int value) { *place = value > *place ? value : *place; }
inline int atomicAdd(int* place, int value) { return (*place += value) - value; }
inline unsigned atomicInc(unsigned* place, unsigned most) {
  const unsigned old = *place;
  *place = old >= most ? 0 : old + 1;
  return old;
}
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline void __threadfence() {}
inline void __syncthreads() { running->synchronize(); }

template <typename T>
T __shfl_xor_sync(unsigned /*all lanes*/, T value, int lane_mask) {
  T all[32];
  running->gather(&value, sizeof value, all);
  return all[threadIdx.x % 32 ^ lane_mask];
}

inline void __syncwarp() { __shfl_xor_sync(~0U, 0, 0); }

inline unsigned __ballot_sync(unsigned lanes, bool vote) {
  unsigned votes = static_cast<unsigned>(vote) << threadIdx.x % 32;
  for (int mask = 1; mask < 32; mask *= 2) votes |= __shfl_xor_sync(lanes, votes, mask);
  return votes;
}

// Becomes what a kernel's parameter asks for: the address, or the number that lies there.
struct Argument {
  void* address;

  template <typename T>
  operator T() const {
    if constexpr (requires(T pointer) { *pointer; }) {
      return static_cast<T>(address);
    } else {
      T number;
      __builtin_memcpy(&number, address, sizeof(T));
      return number;
    }
  }
};
