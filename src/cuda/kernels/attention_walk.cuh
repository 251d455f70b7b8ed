// The tiles of keys that a block of queries visits. With a survey, as in plan/mask_survey.h, it passes over
// those that can have no weight.
#pragma once

#include "common.cuh"

struct KeyTile {
  int index;
  bool is_plain;  // whole, and with nothing to add or to hide
};

template <typename C>
class KeyWalk {
 public:
  KeyWalk() = default;
  // `peaks` are 128 magnitudes that bound the queries and keys, and are NaN if a value is not finite. A
  // skipped tile would lose such a NaN, so nothing is skipped then.
  DEVICE KeyWalk(const C& sizes, const f32* survey, const f32* peaks, int first_query, int keys)
      : sizes_(&sizes), survey_(survey), first_query_(first_query), keys_(keys) {
    if constexpr (C::kHasSurvey) {
      constexpr f32 kUnderflow = 100;  // below the largest score
      const auto own = load_pack<4>(peaks + threadIdx.x % 32 * 4);
      u32 bits = 0;
      UNROLL for (int i = 0; i < 4; ++i) bits = max(bits, __float_as_uint(own[i]) & 0x7FFFFFFF);
      const f32 peak = __uint_as_float(__reduce_max_sync(~0U, bits));
      reach_ = 2 * C::scale() * C::kDepth * peak * peak + kUnderflow;
    }
  }

  DEVICE int tiles() const { return ceil_div(keys_, C::kTileKeys); }

  // The first tile to visit from `index` on. Past the last, its index is tiles() or more.
  DEVICE KeyTile from(int index) {
    if constexpr (C::kHasSurvey) {
      for (; index < tiles(); index = (window_ + 1) * 32) {
        if (index / 32 != window_) classify(index / 32);
        const u32 ahead = needed_ >> index % 32;
        if (ahead == 0) continue;
        index += __ffs(ahead) - 1;
        return {index, (plain_ >> index % 32 & 1) != 0};
      }
    }
    return {index, false};
  }

 private:
  static constexpr int kCell = 64;

  // Each lane of a warp takes one of 32 tiles.
  DEVICE void classify(int window) {
    const int first = (window * 32 + threadIdx.x % 32) * C::kTileKeys,
              end = least(first + C::kTileKeys, keys_);
    const int rows_end = least(first_query_ + 16 * C::kWarps, sizes_->queries);
    bool is_needed = false, is_plain = end - first == C::kTileKeys;
    for (int row = first_query_ / kCell; row * kCell < rows_end; ++row) {
      for (int column = first / kCell; first < end && column * kCell < end; ++column) {
        const f32 gap = survey_[i64{row} * sizes_->survey_row + i64{column} * sizes_->survey_column];
        is_needed |= !(gap > reach_);
        is_plain &= gap < 0;
      }
    }
    window_ = window;
    needed_ = __ballot_sync(~0U, is_needed);
    plain_ = __ballot_sync(~0U, is_plain);
  }

  const C* sizes_ = nullptr;
  const f32* survey_ = nullptr;
  int first_query_ = 0, keys_ = 0, window_ = -1;
  f32 reach_ = 0;  // how far below its row's largest a term of the mask may lie, and still get some weight
  u32 needed_ = 0, plain_ = 0;
};
