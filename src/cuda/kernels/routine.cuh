// What the kernels of scans, sorts, scatters, suppressions and transforms share. Most sizes reach them as
// arguments.
#pragma once

#include "common.cuh"

constexpr int kRoutineThreads = 256;

DEVICE i64 thread_in_grid() { return static_cast<i64>(blockIdx.x) * kRoutineThreads + threadIdx.x; }
DEVICE i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
