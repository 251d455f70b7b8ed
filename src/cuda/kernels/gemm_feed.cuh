// How the threads of kernels/gemm_warps.cuh bring their operands to shared memory.
//
// The reduction runs over vectors of 16 bytes: those of one tap's channels, then those of the next tap. A
// block of it is kRowBytes long and may span taps, so few channels waste little. In every block a thread has
// one vector, which it copies for several rows.
#pragma once

#include "warp_products.cuh"

// Which taps of a window lie inside the input, in one word. An axis has two fields of `Bits` bits, for how
// many taps hang over each edge. A probe has the tap's distance from each end of the filter there, under a
// guard bit. Subtracting the word from it keeps all guards only if the tap is inside.
template <typename Word, int Taps, int Dilation, int Bits, int Shift>
struct WindowAxis {
  DEVICE static Word overhangs(int start, int extent) {
    const auto taps_in = [](int distance) {
      return least(ceil_div(distance < 0 ? 0 : distance, Dilation), Taps);
    };
    return fields(taps_in(-start), taps_in(start + (Taps - 1) * Dilation - (extent - 1)));
  }
  DEVICE static Word probe(int tap) { return guards() + fields(tap, Taps - 1 - tap); }
  DEVICE static Word guards() { return fields((1 << Bits) / 2, (1 << Bits) / 2); }

 private:
  // An axis that never overhangs has no bits.
  DEVICE static Word fields(Word before, Word after) {
    if constexpr (Bits == 0) {
      return 0;
    } else {
      return (before + (after << Bits)) << Shift;
    }
  }
};

// Where a vector lies in a tile. The order within a row varies, so that eight rows use all banks.
template <int RowBytes>
DEVICE int swizzled(u32 row, u32 vector) {
  return row * RowBytes + (vector ^ row / (128 / RowBytes) % (RowBytes / 16)) * 16;
}

// Stands for an input that is read as it is.
struct NoPrologue {
  struct Columns {};
  using Cells = Vector;
};

template <typename C, typename T, typename Prologue>
class GemmFeed {
 public:
  static constexpr int kInputBytes = C::kTileRows * C::kRowBytes;
  static constexpr int kStageBytes = kInputBytes + C::kTileColumns * C::kRowBytes;

  DEVICE GemmFeed(const C& sizes, const T* input, const T* weights, const Prologue& prologue, int group,
                  int first_row, int first_column)
      : sizes_(sizes),
        prologue_(prologue),
        input_(reinterpret_cast<const u8*>(input) + group * kChannelBytes),
        weights_(reinterpret_cast<const u8*>(weights) +
                 i64{group * C::kPackedColumns + first_column + own_row()} * C::kFilterBytes +
                 own_vector() * 16),
        columns_left_(C::kPackedColumns - first_column - own_row()) {
    UNROLL for (int pass = 0; pass < kInputPasses; ++pass) {
      const int row = first_row + own_row() + pass * kRowsInAPass;
      windows_[pass] = window_at(C::kWholeTiles ? row : least(row, sizes.rows - 1));
    }
  }

  // Starts one of `Parts` shares of a block's copies, which are asked for in order.
  template <int Parts>
  DEVICE void copy(u8* stage, int block, int part, bool exists) {
    if (part == 0) tap_ = tap_of(block);
    if (!exists) return;
    UNROLL for (int pass = 0; pass < kInputPasses; ++pass) {
      if (pass % Parts != part) continue;
      start_copy<kRereadsInput>(stage + offset_of(pass), source_of(pass, tap_),
                                is_inside(pass, tap_) ? tap_.bytes : 0);
    }
    UNROLL for (int pass = 0; pass < kWeightPasses; ++pass) {
      if ((kInputPasses + pass) % Parts != part || !is_in_tile(pass)) continue;
      start_copy(stage + kInputBytes + offset_of(pass), weights_of(pass, block), has_filter(pass) ? 16 : 0);
    }
  }

  // These two take a block through registers instead.
  DEVICE void fetch(int block) {
    tap_ = tap_of(block);
    if constexpr (kHasPrologue) {
      columns_ = {};
      if (tap_.bytes > 0) prologue_.fetch(columns_, tap_.vector);
    }
    UNROLL for (int pass = 0; pass < kInputPasses; ++pass) {
      const bool exists = tap_.bytes > 0 && is_inside(pass, tap_);
      if constexpr (kHasPrologue) {
        cells_[pass] = {};
        if (exists) prologue_.fetch(cells_[pass], pixel_of(pass, tap_), tap_.vector);
      } else {
        cells_[pass] = load_vector(source_of(pass, tap_), exists);
      }
    }
    UNROLL for (int pass = 0; pass < kWeightPasses; ++pass) {
      filters_[pass] = load_vector(weights_of(pass, block), is_in_tile(pass) && has_filter(pass));
    }
  }

  DEVICE void store(u8* stage) const {
    UNROLL for (int pass = 0; pass < kInputPasses; ++pass) {
      const Vector vector = fetched_input(pass);
      *reinterpret_cast<Vector*>(stage + offset_of(pass)) =
          kChannelBytes % 16 == 0 ? vector : first_bytes(vector, tap_.bytes);
    }
    UNROLL for (int pass = 0; pass < kWeightPasses; ++pass) {
      if (is_in_tile(pass))
        *reinterpret_cast<Vector*>(stage + kInputBytes + offset_of(pass)) = filters_[pass];
    }
  }

 private:
  static constexpr bool kHasPrologue = !kSame<Prologue, NoPrologue>;
  static constexpr int kRowVectors = C::kRowBytes / 16, kRowsInAPass = C::kThreads / kRowVectors;
  static constexpr int kInputPasses = C::kTileRows / kRowsInAPass;
  static constexpr int kWeightPasses = ceil_div(C::kTileColumns, kRowsInAPass);
  static constexpr int kTaps = C::kTapsZ * C::kTapsY * C::kTapsX;
  static constexpr int kChannelBytes = C::kChannels * sizeof(T), kTapVectors = ceil_div(kChannelBytes, 16);
  // With few channels, neighbouring rows of one block read the same pixels, which are then worth keeping in
  // L1.
  static constexpr bool kRereadsInput = kTaps > 1 && kTapVectors < kRowVectors;
  static_assert(C::kTileRows % kRowsInAPass == 0 && kRowsInAPass % 8 == 0);

  using Word = typename C::WindowWord;
  using X = WindowAxis<Word, C::kTapsX, C::kDilationX, C::kBitsX, 0>;
  using Y = WindowAxis<Word, C::kTapsY, C::kDilationY, C::kBitsY, 2 * C::kBitsX>;
  using Z = WindowAxis<Word, C::kTapsZ, C::kDilationZ, C::kBitsZ, 2 * (C::kBitsX + C::kBitsY)>;

  // Pixels count through the whole input. That of a corner in the padding wraps around.
  struct Window {
    u32 corner;
    Word overhangs;
  };

  // This thread's vector of a block. It has no bytes beyond the end of the reduction.
  struct Tap {
    u32 pixels_from_corner;
    Word probe;
    int vector, bytes;
  };

  DEVICE static int own_row() { return threadIdx.x / kRowVectors; }
  DEVICE static int own_vector() { return threadIdx.x % kRowVectors; }
  DEVICE static int offset_of(int pass) {
    return swizzled<C::kRowBytes>(own_row(), own_vector()) + pass * kRowsInAPass * C::kRowBytes;
  }

  DEVICE u32 pixel_at(u32 plane, u32 y, u32 x) const {
    return (plane * sizes_.input_height + y) * sizes_.input_width + x;
  }

  DEVICE Window window_at(u32 position) const {
    if constexpr (!C::kIm2col) return {position, 0};
    const int x = position % sizes_.width * C::kStrideX - sizes_.pad_x;
    const int y = position / sizes_.width % sizes_.height * C::kStrideY - sizes_.pad_y;
    u32 plane = position / sizes_.width / sizes_.height;
    Word overhangs = X::overhangs(x, sizes_.input_width) + Y::overhangs(y, sizes_.input_height);
    if constexpr (C::kHasDepth) {
      const int z = plane % sizes_.depth * C::kStrideZ - sizes_.pad_z;
      overhangs += Z::overhangs(z, sizes_.input_depth);
      plane = plane / sizes_.depth * sizes_.input_depth + z;
    }
    return {pixel_at(plane, y, x), overhangs};
  }

  DEVICE Tap tap_of(u32 block) const {
    constexpr bool kEndsWithABlock = kTaps * kTapVectors % kRowVectors == 0;
    const u32 index = block * kRowVectors + own_vector();
    // Written so that the compiler sees when all threads have the same tap.
    const u32 tap = kTaps == 1 ? 0
                               : (kTapVectors % kRowVectors == 0 ? block / ceil_div(kTapVectors, kRowVectors)
                                                                 : index / kTapVectors);
    const u32 x = tap % C::kTapsX, y = tap / C::kTapsX % C::kTapsY,
              z = C::kHasDepth ? tap / C::kTapsX / C::kTapsY : 0;
    const int vector = index - tap * kTapVectors;
    const int bytes = kChannelBytes % 16 == 0 ? 16 : least(kChannelBytes - 16 * vector, 16);
    return {pixel_at(z * C::kDilationZ, y * C::kDilationY, x * C::kDilationX),
            X::probe(x) + Y::probe(y) + Z::probe(z), vector,
            kEndsWithABlock || index < kTaps * kTapVectors ? bytes : 0};
  }

  DEVICE bool is_inside(int pass, const Tap& tap) const {
    return (~(tap.probe - windows_[pass].overhangs) & (X::guards() + Y::guards() + Z::guards())) == 0;
  }
  DEVICE u32 pixel_of(int pass, const Tap& tap) const {
    return windows_[pass].corner + tap.pixels_from_corner;
  }
  DEVICE const u8* source_of(int pass, const Tap& tap) const {
    return input_ + tap.vector * 16 + u64{pixel_of(pass, tap)} * static_cast<u32>(sizes_.pitch * sizeof(T));
  }

  DEVICE static bool is_in_tile(int pass) {
    return (pass + 1) * kRowsInAPass <= C::kTileColumns || pass * kRowsInAPass + own_row() < C::kTileColumns;
  }
  DEVICE bool has_filter(int pass) const {
    return C::kPackedColumns % C::kTileColumns == 0 || pass * kRowsInAPass < columns_left_;
  }
  DEVICE const u8* weights_of(int pass, int block) const {
    return weights_ + block * C::kRowBytes + i64{pass} * kRowsInAPass * C::kFilterBytes;
  }

  // The padding is zero after the prologue.
  DEVICE Vector fetched_input(int pass) const {
    if constexpr (kHasPrologue) {
      constexpr int kLanes = 16 / sizeof(T);
      if (tap_.bytes == 0 || !is_inside(pass, tap_)) return {};
      f32 values[kLanes];
      prologue_.compute(values, columns_, cells_[pass], pixel_of(pass, tap_), tap_.vector);
      Vector vector;
      UNROLL for (int word = 0; word < 4; ++word) {
        if constexpr (kIsHalf<T>) {
          vector.lanes[word] = narrow_pair<T>(values[2 * word], values[2 * word + 1]);
        } else {
          vector.lanes[word] = __float_as_uint(values[word]);
        }
      }
      return vector;
    } else {
      return cells_[pass];
    }
  }

  const C& sizes_;
  const Prologue& prologue_;
  const u8 *input_, *weights_;
  int columns_left_;
  Window windows_[kInputPasses];
  Tap tap_;  // of the block that is being copied
  typename Prologue::Columns columns_;
  typename Prologue::Cells cells_[kInputPasses];
  Vector filters_[kWeightPasses];
};
