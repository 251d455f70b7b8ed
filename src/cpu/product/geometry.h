#pragma once

#include <algorithm>
#include <optional>

#include "cpu/kernel.h"

namespace outpace::cpu {

// A view by batch, channel, row and column, in words of four bytes.
struct Image {
  BufferId buffer = -1;
  int64_t offset = 0, batch_stride = 0, channel_stride = 0, row_stride = 0, column_stride = 0;
  DType type = DType::f32;

  bool in_pairs() const { return type == DType::bf16; }
  int per_word() const { return 4 / size_of(type); }

  // Of a convolution's tensor, with one or two spatial axes, or of a matrix, whose rows are then pixels.
  static Image of(const View& view);
  // The same for any type. Nothing for a narrow one unless the channels are contiguous and every pixel starts
  // a word.
  static std::optional<Image> of(const View& view, DType type);

  float* at(const Memory& memory, int64_t batch, int64_t row, int64_t column) const {
    return reinterpret_cast<float*>(memory.buffers[buffer]) + offset + batch * batch_stride +
           row * row_stride + column * column_stride;
  }
};

// One spatial axis of a convolution.
struct Sweep {
  int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, pad = 0;

  int64_t position(int64_t output_position, int64_t tap) const {
    return output_position * stride + tap * dilation - pad;
  }
  bool is_inside(int64_t input_position) const { return input_position >= 0 && input_position < input; }
  bool operator==(const Sweep&) const = default;
};

// A convolution in two dimensions. A product by a constant matrix is a pointwise one over a single row.
struct Geometry {
  int64_t batch = 1, groups = 1;
  int64_t channels = 1, filters = 1;  // of each group
  Sweep down, across;

  static Geometry of(const Step& step);
  // For the leading corners of the step's input and result.
  Geometry within(const Shape& input, const Shape& result) const;
  bool operator==(const Geometry&) const = default;

  int64_t pixels() const { return batch * down.output * across.output; }
  int64_t taps() const { return down.taps * across.taps; }
  int64_t depth() const { return taps() * channels; }
  // With words in place of channels.
  Geometry in_words(int per_word) const {
    return {batch, groups, ceil_div(channels, per_word), filters, down, across};
  }
};

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

inline Range even_part(int64_t count, int64_t parts, int64_t part) {
  return {count * part / parts, count * (part + 1) / parts};
}

template <typename Pointer>
void list_rows(Pointer first, int64_t stride, int64_t count, Pointer* rows) {
  for (int64_t i = 0; i < count; ++i, first += stride) rows[i] = first;
}

// Starts to bring rows[r][first, first + columns) into the cache. GCC would drop a call that does no more.
[[gnu::always_inline]] inline void fetch_rows(const float* const* rows, int count, int64_t first,
                                              int64_t columns) {
  constexpr int64_t kLineFloats = 16;
  for (int row = 0; row < count; ++row) {
    for (int64_t i = 0; i < columns; i += kLineFloats) __builtin_prefetch(rows[row] + first + i, 0, 2);
  }
}

// Outputs that are neighbours in a row of the image, and rows [first, first + count) of a block.
struct Run {
  int first, count;
  int64_t batch, row, column;
};

// Cuts a block of output pixels, which count in row-major order, into runs.
template <typename Visit>
void for_each_run(const Geometry& geometry, Range pixels, const Visit& visit) {
  const int64_t line = pixels.begin / geometry.across.output;
  Run run{0, 0, line / geometry.down.output, line % geometry.down.output,
          pixels.begin % geometry.across.output};
  for (; run.first < pixels.size(); run.first += run.count) {
    run.count = static_cast<int>(std::min(pixels.size() - run.first, geometry.across.output - run.column));
    visit(run);
    run.column = 0;
    if (++run.row == geometry.down.output) {
      run.row = 0;
      ++run.batch;
    }
  }
}

}  // namespace outpace::cpu
