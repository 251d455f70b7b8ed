#include "cpu/tile/transposition.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace outpace::cpu {
namespace {

using Four = float __attribute__((vector_size(16)));

Four read_four(const float* from) {
  Four four;
  std::memcpy(&four, from, sizeof(four));
  return four;
}

Four low_halves(Four a, Four b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); }
Four high_halves(Four a, Four b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); }

// Interleaving each row with the one two below it, twice over, transposes them.
void transpose_four(float* to, int64_t to_stride, const float* from, int64_t from_stride) {
  const Four a = read_four(from), b = read_four(from + from_stride), c = read_four(from + 2 * from_stride),
             d = read_four(from + 3 * from_stride);
  const auto write = [&](int row, Four four) { std::memcpy(to + row * to_stride, &four, sizeof(four)); };
  write(0, low_halves(low_halves(a, c), low_halves(b, d)));
  write(1, high_halves(low_halves(a, c), low_halves(b, d)));
  write(2, low_halves(high_halves(a, c), high_halves(b, d)));
  write(3, high_halves(high_halves(a, c), high_halves(b, d)));
}

// `rows` and `columns` are those of `from`.
void transpose(float* to, int64_t to_stride, const float* from, int64_t from_stride, int rows, int columns) {
  const int whole_rows = rows - rows % 4, whole_columns = columns - columns % 4;
  for (int row = 0; row < whole_rows; row += 4) {
    for (int column = 0; column < whole_columns; column += 4)
      transpose_four(to + column * to_stride + row, to_stride, from + row * from_stride + column,
                     from_stride);
  }
  for (int row = columns == whole_columns ? whole_rows : 0; row < rows; ++row) {
    for (int column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
      to[column * to_stride + row] = from[row * from_stride + column];
  }
}

// Calls `visit(a block's columns as rows of memory, room for them, the block's position in the tile)`.
template <typename Visit>
void for_each_block(const Rows& rows, int64_t stride, const Visit& visit) {
  constexpr int kSide = 32;
  alignas(64) std::array<float, kSide * kSide + kMaxLanes> block;
  std::array<int64_t, kSide> offsets;
  for (int i = 0; i < kSide; ++i) offsets[i] = i * stride;
  for (int column = 0; column < rows.columns; column += kSide) {
    for (int row = 0; row < rows.count; row += kSide) {
      visit(Rows{std::min(kSide, rows.columns - column), std::min(kSide, rows.count - row),
                 rows.base + rows.offsets[row] + column * stride, offsets.data(), nullptr},
            block.data(), int64_t{row} * rows.columns + column);
    }
  }
}

}  // namespace

bool has_contiguous_columns(const Rows& rows) {
  constexpr int kFewest = 8;
  if (rows.spans != nullptr || rows.count < kFewest || rows.columns < kFewest) return false;
  for (int row = 1; row < rows.count; ++row) {
    if (rows.offsets[row] != rows.offsets[0] + row) return false;
  }
  return true;
}

void load_columns(DType stored, float* tile, const void* memory, const Rows& rows, int64_t stride) {
  if (stored == DType::f32) {
    return transpose(tile, rows.columns, static_cast<const float*>(memory) + (rows.base + rows.offsets[0]),
                     stride, rows.columns, rows.count);
  }
  const SimdLoops::Load load = simd_loops().load(stored, 1);
  for_each_block(rows, stride, [&](const Rows& columns, float* block, int64_t place) {
    load(block, memory, columns);
    transpose(tile + place, rows.columns, block, columns.columns, columns.count, columns.columns);
  });
}

void store_columns(DType stored, const float* tile, void* memory, const Rows& rows, int64_t stride) {
  if (stored == DType::f32) {
    return transpose(static_cast<float*>(memory) + (rows.base + rows.offsets[0]), stride, tile, rows.columns,
                     rows.count, rows.columns);
  }
  const SimdLoops::Store store = simd_loops().store(stored);
  for_each_block(rows, stride, [&](const Rows& columns, float* block, int64_t place) {
    transpose(block, columns.columns, tile + place, rows.columns, columns.columns, columns.count);
    store(block, memory, columns);
  });
}

bool store_interleaved(const float* tile, void* memory, const Rows& rows, int64_t stride) {
  if (rows.spans != nullptr || rows.columns < kMaxLanes) return false;
  const SimdLoops::Interleave interleave = simd_loops().interleave(stride);
  if (interleave == nullptr || rows.count % stride != 0) return false;
  for (int64_t first = 0; first < rows.count; first += stride) {
    for (int64_t i = 1; i < stride; ++i) {
      if (rows.offsets[first + i] != rows.offsets[first] + i) return false;
    }
  }
  for (int64_t first = 0; first < rows.count; first += stride)
    interleave(static_cast<float*>(memory) + (rows.base + rows.offsets[first]), tile + first * rows.columns,
               rows.columns);
  return true;
}

}  // namespace outpace::cpu
