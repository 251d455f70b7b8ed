// Stockham's fast Fourier transform of one row by one block, in place in shared memory.
#pragma once

#include "routine.cuh"

struct alignas(16) Complex {
  f64 real, imaginary;
};

DEVICE Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
DEVICE Complex operator*(Complex a, Complex b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

// Merges transforms of `Done` points into longer ones, until one has all N.
template <int N, int Done>
DEVICE void merge_transforms(Complex* row, const Complex* roots) {
  constexpr int kLeft = N / Done,
                kRadix = kLeft % 4 == 0
                             ? 4
                             : (kLeft % 2 == 0 ? 2 : (kLeft % 3 == 0 ? 3 : (kLeft % 5 == 0 ? 5 : 7)));
  constexpr int kButterflies = N / kRadix, kTurns = ceil_div(kButterflies, kRoutineThreads);
  Complex terms[kTurns][kRadix];
  UNROLL for (int turn = 0; turn < kTurns; ++turn) {
    const int own = least(turn * kRoutineThreads + threadIdx.x, kButterflies - 1);
    UNROLL for (int i = 0; i < kRadix; ++i) {
      const Complex term = row[own + i * kButterflies];
      terms[turn][i] = i == 0 || Done == 1 ? term : term * roots[own % Done * i * (kLeft / kRadix)];
    }
  }
  __syncthreads();
  UNROLL for (int turn = 0; turn < kTurns; ++turn) {
    const int own = turn * kRoutineThreads + threadIdx.x;
    if (own >= kButterflies) break;
    UNROLL for (int frequency = 0; frequency < kRadix; ++frequency) {
      Complex sum = terms[turn][0];
      UNROLL for (int i = 1; i < kRadix; ++i) {
        const int step = frequency * i % kRadix;
        sum = sum + (step == 0 ? terms[turn][i] : terms[turn][i] * roots[step * kButterflies]);
      }
      row[(own / Done * kRadix + frequency) * Done + own % Done] = sum;
    }
  }
  __syncthreads();
  if constexpr (kLeft > kRadix) merge_transforms<N, Done * kRadix>(row, roots);
}

template <int N, int Parts>
DEVICE void transform_row(const f64* x, const f64* roots, f64* result, int frequencies) {
#ifdef __CUDA_ARCH__
  extern __shared__ Complex row[];
#else
  __shared__ Complex row[N];
#endif
  x += i64{blockIdx.x} * N * Parts;
  for (int i = threadIdx.x; i < N; i += kRoutineThreads)
    row[i] = {x[i * Parts], Parts == 2 ? x[i * Parts + 1] : 0};
  __syncthreads();
  merge_transforms<N, 1>(row, reinterpret_cast<const Complex*>(roots));
  for (int i = threadIdx.x; i < frequencies; i += kRoutineThreads) {
    // The sign of a rounding error there would decide a phase.
    const bool is_real = Parts == 1 && (i == 0 || 2 * i == N) && row[i].imaginary - row[i].imaginary == 0;
    reinterpret_cast<Complex*>(result)[i64{blockIdx.x} * frequencies + i] = {row[i].real,
                                                                             is_real ? 0 : row[i].imaginary};
  }
}
