// One result of a grouped convolution by its definition, for the rare sums that tensor cores get wrong.
//
// `C` holds the geometry; see set_plain_sums in cuda/lower/planar.h.
#pragma once

#include "common.cuh"

template <typename T>
struct PlainOperands {
  const T* input;    // channels-last
  const T* weights;  // [filters][taps][channels of a group]
};

// `position` counts pixels as the implicit GEMM's rows do. A NaN ends the sum, so an input that is full of
// them is not slow.
template <typename C, typename T>
DEVICE f32 plain_sum(const C& sizes, const PlainOperands<T>& operands, u32 position, int filter) {
  constexpr int kTapsX = C::kTapsX * C::kSlidTaps, kTaps = C::kTapsZ * C::kTapsY * kTapsX;
  const int left = position % sizes.width * C::kStrideX - sizes.pad_x;
  const int top = position / sizes.width % sizes.height * C::kStrideY - sizes.pad_y;
  const u32 plane = position / sizes.width / sizes.height;
  f32 sum = 0;
  _Pragma("unroll 1") for (int tap = 0; tap < kTaps && sum == sum; ++tap) {
    const u32 x = left + tap % kTapsX * C::kDilationX, y = top + tap / kTapsX % C::kTapsY * C::kDilationY;
    u32 input_plane = plane;
    if constexpr (C::kHasDepth) {
      const u32 z =
          plane % sizes.depth * C::kStrideZ - sizes.pad_z + tap / kTapsX / C::kTapsY * C::kDilationZ;
      if (z >= sizes.input_depth) continue;
      input_plane = plane / sizes.depth * sizes.input_depth + z;
    }
    if (x >= sizes.input_width || y >= sizes.input_height) continue;
    const i64 pixel = (i64{input_plane} * sizes.input_height + y) * sizes.input_width + x;
    const T* const channels =
        operands.input + pixel * sizes.pitch + filter / C::kGroupFilters * C::kGroupChannels;
    const T* const weights = operands.weights + (i64{filter} * kTaps + tap) * C::kGroupChannels;
    _Pragma("unroll 1") for (int i = 0; i < C::kGroupChannels; ++i) sum +=
        widen(channels[i]) * widen(weights[i]);
  }
  return sum;
}
