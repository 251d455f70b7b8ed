#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "base/dtype.h"

// The inner loops of convolutions and products. They compute rows, which are pixels, of a panel of columns,
// which are output channels. A panel is one or two vectors wide, and its weights are a dense matrix of
// depth by width.
//
// Memory is addressed in words. A word is a float, or a pair of bfloat16 from neighbouring channels, which
// one instruction multiplies by a pair of weights. So a product of pairs is one of floats at half the depth.
// Integers go the same way, as two shorts or four bytes. Their weights are int8, and their sums the bits of
// int32.
namespace outpace::cpu {

constexpr int kPanelVectors = 2, kPanelsAtOnce = 4;
// Winograd's method evaluates at this many points along each axis, and so has a plane for each pair.
constexpr int kPoints = 6, kPlanes = kPoints * kPoints;

// The start of an epilogue, which is applied in registers: x = sum + bias + residual, and then either
// bounded(x) or, if gated, x * bounded(slope * x + shift). NaN passes through the bounds.
struct Head {
  const float* bias = nullptr;    // by column
  const float* floors = nullptr;  // by column, beside `floor`
  bool is_bounded = false, is_gated = false;
  float floor = -std::numeric_limits<float>::infinity(), ceiling = std::numeric_limits<float>::infinity();
  float slope = 1, shift = 0;
};

// For each row of a tensor, where its column zero is.
struct RowList {
  float* const* starts = nullptr;
  bool in_pairs = false;
};

// Where a loop puts its sums: in a block as whole vectors, and in rows as far as there are masks.
struct Sink {
  float* block = nullptr;  // if there are no `results`: rows `stride` apart, from the loop's first column on
  int64_t stride = 0;
  RowList results, residuals;
  int64_t column = 0;  // the loop's first
  int columns = std::numeric_limits<int>::max();
  Head head;
};

// A row of the left operand is made of segments, such as the taps of a window.
struct Segments {
  const float* const* starts;  // segment s of row r begins at starts[s * rows + r] + offset
  int rows, count;
  int64_t offset;
  const float* padding = nullptr;  // the start of each segment that lies in the padding, and so adds nothing
};

// Floats that are needed next, and are fetched into the cache meanwhile. They need not exist.
struct Lookahead {
  int64_t offset = 0;
  int count = 0;
};

// Without VNNI, two neighbouring products of bytes must sum to 16 bits. Where their weights are too large for
// that, one is left out of the panel and listed here. An entry is its int32 step in the panel's depth, and
// then a row of weights.
struct ExcessWeights {
  const float *first = nullptr, *end = nullptr;
  int entry_words = 0;
  int first_step = 0;  // of the product that takes them
};

struct PanelProduct {
  Segments left;
  int depth;  // of each segment
  int vectors;
  const float* weights;
  const float* sums = nullptr;  // of the depth before, as a dense block, to which this adds
  // From `weights`, from each row's first start, and from each row's first column in the sink.
  Lookahead weights_ahead, left_ahead, sink_ahead;
  ExcessWeights excess;
};

// Taps of a row of a filter that lie as far apart as the outputs do, so that output r's tap t is output
// r + 1's tap t - 1, and one load serves both.
struct Strand {
  static constexpr int kMostTaps = 3;

  int taps;
  int64_t start;    // output r's tap t is at starts[start + r + t]
  int64_t weights;  // the offset of the first tap's
  bool leads;       // whether its last tap meets pixels before any other window has
};

struct DepthwiseProduct {
  const float* const* starts;
  std::span<const Strand> strands;
  int first_row, rows;  // of the sink
  int64_t first_channel;
  int channels;          // whole vectors, unless there are masks
  const float* weights;  // floats, from the first channel on
  int64_t tap_stride;    // between the weights of a strand's taps
  int64_t ahead;         // how far beyond the leading taps to fetch into the cache
};

// Winograd's transforms for square filters of one size, whose tiles have 7 - size outputs on a side.
struct WinogradLoops {
  // From a panel's weights for `depth` channels, the six planes of one row of points.
  void (*filters)(const float* weights, int64_t tap_stride, int depth, int vectors, int point, float* planes,
                  int64_t plane_stride);
  // From planes that are dense blocks with a row for each tile, a row of the sink for each output.
  void (*outputs)(const float* planes, int64_t plane_stride, int tiles, int vectors, const Sink& sink);
};

// At least `lanes` channels. The energy of a pixel is the sum of their squares, each times its strength.
// Unless they are whole vectors, some count twice.
struct WeighedChannels {
  int64_t first;
  int count;
  const float* strengths;  // from channel zero on
};

// The start of an integer product's epilogue, in one pass over a block of sums. Each part may be missing. A
// byte is held as a float.
struct Requantizer {
  struct Rounding {
    DType bytes = DType::f32;  // which means that there is none
    float zero_point = 0;
  };
  struct Affine {
    float shift = 0, factor = 1;  // in this order
  };
  struct Term {
    const float* by_column = nullptr;  // int32
    int32_t factor = 1;
  };

  // The sum plus the terms, as a float, times both scales, plus the bias.
  std::array<Term, 2> terms;
  const float *scales = nullptr, *bias = nullptr;  // by column
  float scale = 1;
  // A model may round that before it adds a residual.
  Rounding first_rounding;
  Affine rescaling, of_residual;
  float* const* residuals = nullptr;
  DType residual_type = DType::f32;
  float floor = -std::numeric_limits<float>::infinity(), ceiling = std::numeric_limits<float>::infinity();
  Rounding rounding;
  float* const* results = nullptr;  // of the rounding's type, or else it goes back into the block
};

// A panel of weights in 4 or 8 bits, which is always kPanelVectors wide in memory. Each block of its depth
// has float scales, zero points, and then a row of codes for each step. With two codes in a byte, the low
// ones are the first vector.
struct PackedPanel {
  const uint8_t* bytes;
  int per_byte;
  int64_t block;
  int vectors;  // that are wanted

  static int64_t block_bytes(int width, int per_byte, int64_t block) {
    return width * (int64_t{sizeof(float)} + 1) + block * width / per_byte;
  }
};

// The loops that depend on what a word holds.
struct WordLoops {
  void (*multiply)(const PanelProduct& product, const Sink& sink);
  // A single row by kPanelsAtOnce whole panels that lie back to back. Memory delivers several streams faster
  // than one, and nothing else limits this.
  void (*multiply_row)(const Segments& left, int depth, const float* weights, const Sink& sink);
  void (*depthwise)(const DepthwiseProduct& product, const Sink& sink);

  // From the 36 pixels of a tile, a row of floats in each plane. Returns the energy of those pixels.
  float (*winograd_inputs)(const float* const* pixels, const WeighedChannels& channels, float* planes,
                           int64_t plane_stride);
  float (*energy)(const float* pixel, const WeighedChannels& channels);

  // Between rows[r][first, first + columns) and a block of floats whose rows are rounded up to whole vectors.
  void (*gather)(float* block, const float* const* rows, int count, int64_t first, int columns);
  void (*scatter)(const float* block, float* const* rows, int count, int64_t first, int columns);
};

struct ProductLoops {
  int lanes;
  int tile_rows;   // computed at once
  bool has_masks;  // so that the columns need not fill their last vector

  WordLoops floats;
  std::optional<WordLoops> pairs;          // only for a processor with bfloat16 instructions
  WordLoops shorts;                        // which only multiply
  WordLoops unsigned_bytes, signed_bytes;  // of which only the first multiply, and only on x86
  bool bytes_saturate;                     // so that they need ExcessWeights
  WinogradLoops winograd_3x3, winograd_5x5;
  void (*requantize)(const Requantizer& requantizer, const Sink& sums, int rows);
  void (*fill)(float* block, float value, int count);  // in whole vectors
  bool (*holds_nan)(const float* block, int count);    // the same
  void (*unpack)(const PackedPanel& panel, int64_t first, int64_t end,
                 float* weights);  // that part of the depth
  void (*multiply_packed_row)(const PackedPanel& panel, const float* row, int64_t depth, float* sums);

  const WordLoops& words(DType type) const {
    if (is_byte(type)) return type == DType::u8 ? unsigned_bytes : signed_bytes;
    return type == DType::bf16 ? *pairs : (type == DType::i16 ? shorts : floats);
  }
  int panel_width() const { return kPanelVectors * lanes; }
};

// The loops for the best instruction set that this processor has.
const ProductLoops& product_loops();

}  // namespace outpace::cpu
