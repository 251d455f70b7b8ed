#pragma once

#include "cpu/simd/loops.h"

namespace outpace::cpu {

// A tile whose rows lie side by side in memory is contiguous down its columns, which are `stride` apart. Such
// columns move as vectors. `stored` is a type that SimdLoops can load and store.
bool has_contiguous_columns(const Rows& rows);
void load_columns(DType stored, float* tile, const void* memory, const Rows& rows, int64_t stride);
void store_columns(DType stored, const float* tile, void* memory, const Rows& rows, int64_t stride);

// Stores a tile of float32 whose rows take turns in memory, `stride` of them at a time, as the colours of
// pixels do. For any other tile it does nothing, and returns false.
bool store_interleaved(const float* tile, void* memory, const Rows& rows, int64_t stride);

}  // namespace outpace::cpu
