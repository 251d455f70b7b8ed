#ifndef __clang__
// The rows that these loops copy are too short for memmove.
#pragma GCC optimize("no-tree-loop-distribute-patterns")
#endif

#include "cpu/simd/product_loops.h"

#include <algorithm>
#include <cstring>

#include "cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/product_loops.cpp"
#include <hwy/foreach_target.h>
// Headers that depend on the instruction set come after foreach_target.h.
#include <hwy/highway.h>

#include "cpu/simd/requantize-inl.h"
#include "cpu/simd/sums-inl.h"
#include "cpu/simd/unpack-inl.h"
#include "cpu/simd/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {
namespace {

// The sums, a row of weights and an input fit into 16 registers, or with AVX-512 into 32.
constexpr int kTileRows = kLanes == 16 ? 8 : 6;
constexpr int kLineBytes = 64, kLineFloats = kLineBytes / sizeof(float);

// Calls Tiles<Stored, height, kVectors>::compute.
template <template <typename, int, int> typename Tiles, typename Stored, int kVectors, int kRows = kTileRows,
          typename... Arguments>
HWY_INLINE void compute_tiles(int height, Arguments&&... arguments) {
  if (height == kRows) {
    Tiles<Stored, kRows, kVectors>::compute(arguments...);
  } else if constexpr (kRows > 1) {
    compute_tiles<Tiles, Stored, kVectors, kRows - 1>(height, arguments...);
  }
}

int tile_count(int rows) { return (rows + kTileRows - 1) / kTileRows; }

// Cuts rows into tiles of near-equal height, because a low one would wait for its own sums.
template <template <typename, int, int> typename Tiles, typename Stored, int kVectors, typename... Arguments>
HWY_INLINE void compute_rows(int rows, Arguments&&... arguments) {
  const int low = rows / tile_count(rows);
  const int in_high_tiles = rows % tile_count(rows) * (low + 1);
  if (in_high_tiles > 0) compute_tiles<Tiles, Stored, kVectors>(low + 1, 0, in_high_tiles, arguments...);
  compute_tiles<Tiles, Stored, kVectors>(low, in_high_tiles, rows, arguments...);
}

// What is needed next. Fetching it evenly over a whole product hides the time that memory takes.
struct Ahead {
  const char* next;
  int64_t bytes_per_step;
};

template <typename Stored, int kRows, int kVectors>
struct ProductTiles {
  static constexpr int kWidth = kVectors * kLanes, kWeights = kLanes / kVectorsInWeights<Stored>,
                       kStep = kVectors * kWeights;
  static constexpr int kStepsAtOnce = 4;
  // A low tile has loads to spare, and is likely to be the only one.
  static constexpr int kStepsPerFetch = kRows <= 4 ? 1 : 2;

  static HWY_INLINE void add_step(Vector (&sums)[kRows][kVectors], const float* const (&rows)[kRows],
                                  int64_t step, const float* weights) {
    Vector columns[kVectors];
    OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v)
      columns[v] = read_weights<Stored>(weights + v * kWeights);
    OUTPACE_FOR_EACH_SUM (r, v) add_product<Stored>(sums[r][v], all(rows[r][step]), columns[v]);
  }

  static HWY_INLINE bool is_padding(const float* const* starts, const float* padding) {
    return HWY_UNLIKELY(starts[0] == padding) && std::count(starts, starts + kRows, padding) == kRows;
  }

  static HWY_INLINE void add_products(Vector (&sums)[kRows][kVectors], const PanelProduct& product,
                                      int first_row, const char*& ahead, int64_t ahead_stride) {
    const float* weights = product.weights;
    const float* const* starts = product.left.starts + first_row;
    for (int left = product.left.count; left > 0; --left, starts += product.left.rows) {
      const float* rows[kRows];
      OUTPACE_UNROLLED_FOR (int r = 0; r < kRows; ++r) rows[r] = starts[r];
      if (is_padding(starts, product.left.padding)) {
        weights += product.depth * kStep;
        continue;
      }
      int64_t step = product.left.offset;
      const int64_t end = step + product.depth;
      for (; step + kStepsAtOnce <= end; step += kStepsAtOnce, weights += kStepsAtOnce * kStep) {
        OUTPACE_UNROLLED_FOR (int i = 0; i < kStepsAtOnce; ++i) {
          if (i % kStepsPerFetch == 0) __builtin_prefetch(ahead += ahead_stride, 0, 2);
          add_step(sums, rows, step + i, weights + i * kStep);
        }
      }
      for (; step < end; ++step, weights += kStep) add_step(sums, rows, step, weights);
    }
  }

  static HWY_INLINE void add_excess(Vector (&sums)[kRows][kVectors], const PanelProduct& product,
                                    int first_row) {
    const float* const* starts = product.left.starts + first_row;
    int first_step = product.excess.first_step;
    for (const float* entry = product.excess.first; entry != product.excess.end;
         entry += product.excess.entry_words) {
      const auto step = std::bit_cast<int32_t>(*entry);
      for (; step >= first_step + product.depth; first_step += product.depth) starts += product.left.rows;
      const float* rows[kRows];
      OUTPACE_UNROLLED_FOR (int r = 0; r < kRows; ++r) rows[r] = starts[r];
      add_step(sums, rows, product.left.offset + step - first_step, entry + 1);
    }
  }

  static HWY_INLINE void fetch(const float* const* rows, int first_row, int64_t offset, int count) {
    if (rows == nullptr) return;
    for (int i = 0; i < count; i += kLineFloats) {
      OUTPACE_UNROLLED_FOR (int r = 0; r < kRows; ++r)
        __builtin_prefetch(rows[first_row + r] + offset + i, 0, 2);
    }
  }

  static HWY_INLINE void fetch_columns(const RowList& rows, int first_row, int64_t column, int columns) {
    const int shift = kIsAvx512 && rows.in_pairs ? 1 : 0;
    fetch(rows.starts, first_row, column >> shift, columns >> shift);
  }

  static HWY_NOINLINE void compute(int begin, int end, const PanelProduct& product, const Sink& sink,
                                   Ahead& ahead) {
    const char* next = ahead.next;
    const int64_t ahead_stride = std::min<int64_t>(ahead.bytes_per_step * kStepsPerFetch, kLineBytes);
    for (int row = begin; row < end; row += kRows) {
      Vector sums[kRows][kVectors];
      if (product.sums == nullptr) {
        OUTPACE_FOR_EACH_SUM (r, v) sums[r][v] = all(0);
      } else {
        const float* before = product.sums + int64_t{row} * kWidth;
        OUTPACE_FOR_EACH_SUM (r, v) sums[r][v] = read(before + r * kWidth + v * kLanes);
      }
      fetch(product.left.starts, row, product.left_ahead.offset, product.left_ahead.count);
      fetch_columns(sink.results, row, sink.column + product.sink_ahead.offset, product.sink_ahead.count);
      fetch_columns(sink.residuals, row, sink.column + product.sink_ahead.offset, product.sink_ahead.count);
      add_products(sums, product, row, next, ahead_stride);
      if constexpr (std::is_same_v<Stored, SaturatingByte>) add_excess(sums, product, row);
      emit(sums, sink, row, 0);
    }
    ahead.next = next;
  }
};

template <typename Stored>
void multiply(const PanelProduct& product, const Sink& sink) {
  const int64_t steps =
      std::max<int64_t>(int64_t{tile_count(product.left.rows)} * product.left.count * product.depth, 1);
  Ahead ahead = {reinterpret_cast<const char*>(product.weights + product.weights_ahead.offset),
                 (product.weights_ahead.count * int64_t{sizeof(float)} + steps - 1) / steps};
  if (product.vectors == kPanelVectors) {
    compute_rows<ProductTiles, Stored, kPanelVectors>(product.left.rows, product, sink, ahead);
  } else {
    compute_rows<ProductTiles, Stored, 1>(product.left.rows, product, sink, ahead);
  }
}

template <typename Stored>
void multiply_row(const Segments& left, int depth, const float* weights, const Sink& sink) {
  constexpr int kVectors = kPanelsAtOnce * kPanelVectors, kWeights = kLanes / kVectorsInWeights<Stored>,
                kWidth = kPanelVectors * kWeights;
  const int64_t panel_size = int64_t{left.count} * depth * kWidth;
  Vector sums[1][kVectors];
  OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) sums[0][v] = all(0);
  for (int segment = 0; segment < left.count; ++segment) {
    const float* row = left.starts[segment] + left.offset;
    for (int step = 0; step < depth; ++step, weights += kWidth) {
      OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) {
        add_product<Stored>(
            sums[0][v], all(row[step]),
            read_weights<Stored>(weights + v / kPanelVectors * panel_size + v % kPanelVectors * kWeights));
      }
    }
  }
  emit(sums, sink, 0, 0);
}

template <typename Stored, int kRows, int kVectors>
struct DepthwiseTiles {
  template <int kTaps>
  static HWY_INLINE void add_strand(Vector (&sums)[kRows][kVectors], const float* const* starts,
                                    TileColumns<kVectors> inputs, const float* weights, int64_t tap_stride) {
    const TileColumns<kVectors> filters = {0, inputs.last};
    OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) {
      Vector taps[kTaps];
      OUTPACE_UNROLLED_FOR (int t = 0; t < kTaps; ++t)
        taps[t] = filters.read_from(weights + t * tap_stride, v);
      Vector pixels[kRows + kTaps - 1];
      OUTPACE_UNROLLED_FOR (int t = 0; t + 1 < kTaps; ++t)
        pixels[t] = inputs.read_from(elements<Stored>(starts[t]), v);
      OUTPACE_UNROLLED_FOR (int r = 0; r < kRows; ++r) {
        pixels[r + kTaps - 1] = inputs.read_from(elements<Stored>(starts[r + kTaps - 1]), v);
        OUTPACE_UNROLLED_FOR (int t = 0; t < kTaps; ++t)
          sums[r][v] = hn::MulAdd(pixels[r + t], taps[t], sums[r][v]);
      }
    }
  }

  static HWY_INLINE void fetch(const float* const* pixels, int64_t ahead, int64_t channel) {
    for (int i = 0; i < kVectors * kLanes; i += kLineBytes / sizeof(Stored)) {
      OUTPACE_UNROLLED_FOR (int r = 0; r < kRows; ++r)
        __builtin_prefetch(elements<Stored>(pixels[r] + ahead) + channel + i, 0, 2);
    }
  }

  static HWY_INLINE void convolve(const DepthwiseProduct& product, const Sink& sink, int row, int channel) {
    static_assert(Strand::kMostTaps == 3);
    Vector sums[kRows][kVectors];
    OUTPACE_FOR_EACH_SUM (r, v) sums[r][v] = all(0);
    const TileColumns<kVectors> inputs = {product.first_channel + channel,
                                          kVectors == 1 ? first_lanes(product.channels - channel) : kWhole};
    for (const Strand& strand : product.strands) {
      const float* const* starts = product.starts + strand.start + row;
      const float* weights = product.weights + strand.weights + channel;
      if (strand.leads) fetch(starts + strand.taps - 1, product.ahead, inputs.first);
      if (strand.taps == 3) {
        add_strand<3>(sums, starts, inputs, weights, product.tap_stride);
      } else if (strand.taps == 2) {
        add_strand<2>(sums, starts, inputs, weights, product.tap_stride);
      } else {
        add_strand<1>(sums, starts, inputs, weights, product.tap_stride);
      }
    }
    if constexpr (sizeof(Stored) == 1) {
      OUTPACE_FOR_EACH_SUM (r, v) sums[r][v] = hn::BitCast(Floats(), hn::ConvertTo(Integers(), sums[r][v]));
    }
    emit(sums, sink, product.first_row + row, channel);
  }

  static HWY_NOINLINE void compute(int begin, int end, const DepthwiseProduct& product, const Sink& sink,
                                   Span channels) {
    for (int row = begin; row < end; row += kRows) {
      for (int channel = channels.begin; channel < channels.end; channel += kVectors * kLanes)
        convolve(product, sink, row, channel);
    }
  }
};

template <typename Stored>
void depthwise(const DepthwiseProduct& product, const Sink& sink) {
  const int channels = (product.channels + kLanes - 1) / kLanes * kLanes;
  const int paired = product.channels - product.channels % (kPanelVectors * kLanes);
  if (paired > 0)
    compute_rows<DepthwiseTiles, Stored, kPanelVectors>(product.rows, product, sink, Span{0, paired});
  if (paired < channels)
    compute_rows<DepthwiseTiles, Stored, 1>(product.rows, product, sink, Span{paired, channels});
}

// Fewer than a vector holds, in pieces of fixed sizes, which need no call.
[[maybe_unused]] HWY_INLINE void copy_some(float* to, const float* from, int count) {
  OUTPACE_UNROLLED_FOR (int piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to, from, piece * sizeof(float));
    to += piece;
    from += piece;
  }
}

template <typename Stored>
void gather(float* block, const float* const* rows, int count, int64_t first, int columns) {
  const int rest = columns % kLanes;
  for (int row = 0; row < count; ++row) {
    const Stored* from = elements<Stored>(rows[row]) + first;
    for (int i = kLanes; i <= columns; i += kLanes, from += kLanes, block += kLanes) write(read(from), block);
    if (rest == 0) continue;
    if constexpr (kIsAvx512) {
      write(read(from, first_lanes(rest)), block);
    } else if constexpr (sizeof(Stored) == 1) {
      write(read_some(from, rest), block);
    } else {
      write(all(0), block);
      copy_some(block, from, rest);
    }
    block += kLanes;
  }
}

template <typename Stored>
void scatter(const float* block, float* const* rows, int count, int64_t first, int columns) {
  const int rest = columns % kLanes;
  for (int row = 0; row < count; ++row) {
    Stored* to = elements<Stored>(rows[row]) + first;
    for (int i = kLanes; i <= columns; i += kLanes, to += kLanes, block += kLanes)
      write(read(block), to, kWhole);
    if (rest == 0) continue;
    if constexpr (kIsAvx512) {
      write(read(block), to, first_lanes(rest));
    } else if constexpr (sizeof(Stored) == 1) {
      write_some(read(block), to, rest);
    } else {
      copy_some(to, block, rest);
    }
    block += kLanes;
  }
}

void fill(float* block, float value, int count) {
  for (int i = 0; i < count; i += kLanes) write(all(value), block + i);
}

bool holds_nan(const float* block, int count) {
  Mask found = hn::FirstN(Floats(), 0);
  for (int i = 0; i < count; i += kLanes) found = hn::Or(found, hn::IsNaN(read(block + i)));
  return !hn::AllFalse(Floats(), found);
}

template <typename Stored>
std::optional<WordLoops> word_loops() {
  if constexpr (kIsAvx512 || std::is_same_v<Stored, float>) {
    return WordLoops{multiply<Stored>,         multiply_row<Stored>,     depthwise<Stored>,
                     winograd::inputs<Stored>, winograd::energy<Stored>, gather<Stored>,
                     scatter<Stored>};
  }
  return std::nullopt;
}

bool has_vnni() {
#if HWY_TARGET <= HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") != 0;
#else
  return false;
#endif
}

template <typename Byte>
WordLoops byte_loops() {
  WordLoops loops = {.depthwise = depthwise<Byte>, .gather = gather<Byte>, .scatter = scatter<Byte>};
  if constexpr (kIsAvx && std::is_unsigned_v<Byte>) {
    loops.multiply = multiply<SaturatingByte>;
    loops.multiply_row = multiply_row<SaturatingByte>;
  }
  if constexpr (kIsAvx512 && std::is_unsigned_v<Byte>) {
    if (has_vnni()) {
      loops.multiply = multiply<Byte>;
      loops.multiply_row = multiply_row<Byte>;
    }
  }
  return loops;
}

}  // namespace

const ProductLoops* product_table() {
  static const ProductLoops table = {kLanes,
                                     kTileRows,
                                     kIsAvx512,
                                     *word_loops<float>(),
                                     word_loops<uint16_t>(),
                                     {multiply<int16_t>, multiply_row<int16_t>},
                                     byte_loops<uint8_t>(),
                                     byte_loops<int8_t>(),
                                     !has_vnni(),
                                     {winograd::filters<3>, winograd::outputs<3>},
                                     {winograd::filters<5>, winograd::outputs<5>},
                                     requantize,
                                     fill,
                                     holds_nan,
                                     unpack,
                                     multiply_packed_row};
  return &table;
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outpace::cpu {

HWY_EXPORT(product_table);

const ProductLoops& product_loops() { return *HWY_DYNAMIC_DISPATCH(product_table)(); }

}  // namespace outpace::cpu
#endif
