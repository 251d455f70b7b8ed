#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

// The inner loops of convolutions and products. They compute rows, which are pixels, of a panel of columns,
// which are output channels. A panel is one or two vectors wide, and its weights are a dense matrix of
// depth by width.
//
// Memory is addressed in words. A word is a float, or a pair of bfloat16 from neighbouring channels, which
// one instruction multiplies by a pair of weights. So a product of pairs is one of floats at half the depth.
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
};

// Floats that are needed next, and are fetched into the cache meanwhile. They need not exist.
struct Lookahead {
  int64_t offset = 0;
  int count = 0;
};

struct PanelProduct {
  Segments left;
  int depth;  // of each segment
  int vectors;
  const float* weights;
  const float* sums = nullptr;  // of the depth before, as a dense block, to which this adds
  // From `weights`, from each row's first start, and from each row's first column in the sink.
  Lookahead weights_ahead, left_ahead, sink_ahead;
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
  std::optional<WordLoops> pairs;  // only for a processor with bfloat16 instructions
  WinogradLoops winograd_3x3, winograd_5x5;
  void (*fill)(float* block, float value, int count);  // in whole vectors
  bool (*holds_nan)(const float* block, int count);    // the same

  const WordLoops& words(bool in_pairs) const { return in_pairs ? *pairs : floats; }
  int panel_width() const { return kPanelVectors * lanes; }
};

// The loops for the best instruction set that this processor has.
const ProductLoops& product_loops();

}  // namespace outpace::cpu
