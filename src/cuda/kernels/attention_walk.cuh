// The tiles of keys that a block of queries visits. With a survey, as in plan/mask_survey.h, it passes over
// those that can have no weight.
//
// Which those are depends on the largest query and key, and the previous kernel may still be finding them. So
// the walk takes the tiles that are nearly sure to count, waits for that kernel, and then goes round again
// for any others.
#pragma once

#include "common.cuh"

struct KeyTile {
  int index;      // negative after the last
  bool is_plain;  // whole, and with nothing to add or to hide

  DEVICE explicit operator bool() const { return index >= 0; }
};

template <typename C>
class KeyWalk {
 public:
  KeyWalk() = default;
  // `peaks` are 128 magnitudes that bound the queries and keys, and are NaN if a value is not finite. A
  // skipped tile would lose such a NaN, so nothing is skipped then.
  DEVICE KeyWalk(const C& sizes, const f32* survey, const f32* peaks, int first_query, int keys)
      : sizes_(&sizes), survey_(survey), peaks_(peaks), first_query_(first_query), keys_(keys) {}

  DEVICE int tiles() const { return ceil_div(keys_, C::kTileKeys); }

  // There is always a first. All threads of a warp call it together.
  DEVICE KeyTile next() {
    if constexpr (C::kHasSurvey) {
      while (due_ == 0) {
        if (++window_ >= 2 * windows()) return {-1};
        classify(window_ % windows(), window_ >= windows());
      }
      const int lane = __ffs(due_) - 1;
      due_ &= due_ - 1;
      return {window_ % windows() * 32 + lane, (plain_ >> lane & 1) != 0};
    } else {
      return {++window_ < tiles() ? window_ : -1, false};
    }
  }

 private:
  static constexpr int kCell = 64;
  static constexpr f32 kUnderflow = 100;  // below the largest score

  DEVICE int windows() const { return ceil_div(tiles(), 32); }

  // How far below its row's largest a term of the mask may lie, and still get some weight.
  DEVICE f32 reach() const {
    await_previous_kernel();
    const auto own = load_pack<4>(peaks_ + threadIdx.x % 32 * 4);
    u32 bits = 0;
    UNROLL for (int i = 0; i < 4; ++i) bits = max(bits, __float_as_uint(own[i]) & 0x7FFFFFFF);
#if OUTPACE_CAPABILITY >= 80
    bits = __reduce_max_sync(~0U, bits);
#else
    UNROLL for (int distance = 1; distance < 32; distance *= 2) bits =
        max(bits, __shfl_xor_sync(~0U, bits, distance));
#endif
    const f32 peak = __uint_as_float(bits);
    return 2 * C::scale() * C::kDepth * peak * peak + kUnderflow;
  }

  // Each lane of a warp takes one of 32 tiles.
  DEVICE void classify(int window, bool is_second_round) {
    const f32 farthest = is_second_round ? reach() : kUnderflow;
    const int first = (window * 32 + threadIdx.x % 32) * C::kTileKeys,
              end = least(first + C::kTileKeys, keys_);
    const int rows_end = least(first_query_ + 16 * C::kWarps, sizes_->queries);
    bool is_near = false, is_needed = false, is_plain = end - first == C::kTileKeys;
    for (int row = first_query_ / kCell; row * kCell < rows_end; ++row) {
      for (int column = first / kCell; first < end && column * kCell < end; ++column) {
        const f32 gap = survey_[i64{row} * sizes_->survey_row + i64{column} * sizes_->survey_column];
        is_near |= !(gap > kUnderflow);
        is_needed |= !(gap > farthest);
        is_plain &= gap < 0;
      }
    }
    due_ = __ballot_sync(~0U, is_needed && is_near != is_second_round);
    plain_ = __ballot_sync(~0U, is_plain);
  }

  const C* sizes_ = nullptr;
  const f32 *survey_ = nullptr, *peaks_ = nullptr;
  int first_query_ = 0, keys_ = 0;
  int window_ = -1;  // of 32 tiles, counted through both rounds; without a survey, of one tile
  u32 due_ = 0, plain_ = 0;
};
