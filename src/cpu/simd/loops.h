#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/op.h"

namespace outpace::cpu {

// No vector has more float lanes. The loops that say "padded" run in whole vectors, so their arrays
// must have room up to the next multiple of this.
constexpr int kMaxLanes = 16;

// The columns [begin, end) of a row.
struct Span {
  int32_t begin, end;
};

// Rows of memory, which a tile holds back to back. Row r starts at element base + offsets[r].
struct Rows {
  int count, columns;
  int64_t base;
  const int64_t* offsets;
  const Span* spans;  // the part of each row that may be touched; null for all of it
};

// Elements of a row that lie at most so far apart move as vectors.
constexpr int64_t kWidestVectorStride = 4;

// One tap of a window, for a row of outputs. That of column c is at memory[offset + c * stride].
struct TapRow {
  const void* memory;
  int64_t offset;
  Span span;      // which is {0, 0} if it is empty
  float outside;  // the value beyond the span
  float weight;
};

enum class Combining : uint8_t { sum, weighted_sum, maximum };

// A block of attention's scores, whose rows are padded to whole vectors.
struct Scores {
  float* values;
  int64_t stride;
  int rows, columns;
  float scale;
  const float* const* biases;  // for each row, or null
  const float* const* masks;   // the same; a score gives way to `fill` where its mask is zero
  float fill;
  bool zero_masked_rows, zero_nan_rows;
};

// A matrix with contiguous rows, read in place.
struct StridedRows {
  const float* first;
  int64_t stride, count;
  int columns;  // whole vectors of kMaxLanes
};

// The hot loops, mostly over floats, compiled for several instruction sets. Booleans are 0 and 1, and bytes
// are held as floats too.
struct SimdLoops {
  using Map = void (*)(float* out, const float* const* operands, int count);  // padded
  using Fold = float (*)(const float* values, int count);
  // `tile` needs room for one more vector. A load gives zero outside the spans.
  using Load = void (*)(float* tile, const void* memory, const Rows& rows);
  using Store = void (*)(const float* tile, void* memory, const Rows& rows);
  // Writes the first elements of a few rows, then their second ones, and so on. There are at least kMaxLanes
  // columns.
  using Interleave = void (*)(float* to, const float* rows, int columns);
  // Combines the taps in order. There are at least kMaxLanes columns.
  using Combine = void (*)(float* out, std::span<const TapRow> taps, int columns);
  // On int32, int64 and uint64, which are all held as int64_t. Conditions and comparisons are floats.
  using LongMap = void (*)(void* out, const void* const* operands, int count);  // padded
  using LongFold = int64_t (*)(int64_t start, const int64_t* values, int count);
  using Softmax = void (*)(const Scores& scores);

  std::string_view instruction_set;

  // These give null for a function or a type of memory that has no loop.
  Map (*map)(Op op);
  Map (*int32_map)(Op op);  // on the bits of the floats, as `cast` takes and gives int32
  Map (*cast)(DType from, DType to);
  Map (*quantize)(DType bytes);  // of the steps and the zero point
  Fold (*fold)(Op op);
  LongMap (*long_map)(Op op, DType type);
  LongFold (*long_fold)(Op op, DType type);
  Load (*load)(DType stored, int64_t stride);
  Store (*store)(DType stored);
  Interleave (*interleave)(int64_t rows);

  // For float32, bfloat16 and the maximum of bytes, at a stride of 1 or 2. Whole taps span every column.
  Combine (*combine)(Combining how, DType stored, int64_t stride, bool are_whole);

  // out[i] = memory[start + places[i]]
  void (*gather_floats)(float* out, const float* memory, int64_t start, const int64_t* places, int count);
  // Repeats values[r] along row r. `tile` needs room for one more vector.
  void (*repeat)(float* tile, const float* values, int rows, int columns);
  void (*widen)(int16_t* to, const void* bytes, DType type, int64_t count);
  void (*add_widened)(double* sums, const float* values, int count);  // padded

  // Turns each row into softmax(select(mask, scale * row, fill) + bias).
  Softmax softmax;

  // Products for so few left rows that packing the right operand would cost more than multiplying by it. The
  // first is by the transposed matrix.
  using FewRows = void (*)(const float* const* left, int rows, const StridedRows& right, float* result,
                           int64_t stride);
  FewRows dot_rows, mix_rows;
};

// The loops for the best instruction set that this processor has.
const SimdLoops& simd_loops();

}  // namespace outpace::cpu
