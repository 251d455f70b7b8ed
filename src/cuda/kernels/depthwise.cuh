// Depthwise convolution over channels-last tensors. A thread computes kLanes channels of a patch of
// outputs that lie one dilation apart, so that their windows overlap however large the dilation is.
//
// `C` holds the problem and the patch; see cuda/lower/depthwise.cpp. Weights are f32 [taps][channels].
#pragma once

#include "common.cuh"

template <typename C, typename T, typename Epilogue>
DEVICE void depthwise(const T* input, const f32* weights, const Epilogue& epilogue) {
  constexpr int kVectors = ceil_div(C::kChannels, C::kLanes);
  constexpr int kPatchesX = ceil_div(C::kWidth, C::kPatchX * C::kDilationX) * C::kDilationX;
  constexpr int kPatchesY = ceil_div(C::kHeight, C::kPatchY * C::kDilationY) * C::kDilationY;
  constexpr int kReachX = (C::kPatchX - 1) * C::kStrideX + C::kTapsX;
  constexpr int kReachY = (C::kPatchY - 1) * C::kStrideY + C::kTapsY;
  release_next_kernel();

  // Patches that share rows of the input are neighbours in the grid, so the rows stay in cache.
  const u32 id = in_walking_order(blockIdx.x, gridDim.x) * C::kThreads + threadIdx.x;
  const int vector = id % kVectors;
  const u32 patch_x = id / kVectors % kPatchesX, patch_y = id / (kVectors * kPatchesX) % kPatchesY;
  const int image = id / (kVectors * kPatchesX * kPatchesY);
  constexpr int kRunX = kPatchesX / C::kDilationX, kRunY = kPatchesY / C::kDilationY;
  const int left = patch_x % kRunX * C::kPatchX * C::kDilationX + patch_x / kRunX;
  const int top = patch_y % kRunY * C::kPatchY * C::kDilationY + patch_y / kRunY;
  if (image >= C::kImages || left >= C::kWidth || top >= C::kHeight) return;

  Pack<f32, C::kLanes> taps[C::kTapsY][C::kTapsX];
  UNROLL for (int tap = 0; tap < C::kTapsY * C::kTapsX; ++tap) {
    taps[tap / C::kTapsX][tap % C::kTapsX] =
        load_pack<C::kLanes>(weights + (tap * kVectors + vector) * C::kLanes);
  }
  await_previous_kernel();
  typename Epilogue::Columns columns;
  epilogue.fetch(columns, 0, vector);

  const int first_x = left * C::kStrideX - C::kPadX, first_y = top * C::kStrideY - C::kPadY;
  const T* corner =
      input + ((static_cast<i64>(image) * C::kInputHeight + first_y) * C::kInputWidth + first_x) * C::kPitch +
      vector * C::kLanes;
  f32 sums[C::kPatchY][C::kPatchX][C::kLanes] = {};
  UNROLL for (int down = 0; down < kReachY; ++down) {
    Pack<T, C::kLanes> pixels[kReachX] = {};
    UNROLL for (int across = 0; across < kReachX; ++across) {
      const u32 y = first_y + down * C::kDilationY, x = first_x + across * C::kDilationX;
      if (y < C::kInputHeight && x < C::kInputWidth) {
        pixels[across] = load_pack<C::kLanes>(
            corner + (i64{down} * C::kDilationY * C::kInputWidth + across * C::kDilationX) * C::kPitch);
      }
    }
    UNROLL for (int y = 0; y < C::kPatchY; ++y) {
      const int tap_y = down - y * C::kStrideY;
      if (tap_y < 0 || tap_y >= C::kTapsY) continue;
      UNROLL for (int x = 0; x < C::kPatchX; ++x) {
        UNROLL for (int tap_x = 0; tap_x < C::kTapsX; ++tap_x) {
          UNROLL for (int lane = 0; lane < C::kLanes; ++lane) {
            sums[y][x][lane] += pixels[x * C::kStrideX + tap_x][lane] * taps[tap_y][tap_x][lane];
          }
        }
      }
    }
  }

  UNROLL for (int y = 0; y < C::kPatchY; ++y) {
    UNROLL for (int x = 0; x < C::kPatchX; ++x) {
      const int at_y = top + y * C::kDilationY, at_x = left + x * C::kDilationX;
      if (at_y >= C::kHeight || at_x >= C::kWidth) continue;
      const int row = (image * C::kHeight + at_y) * C::kWidth + at_x;
      typename Epilogue::Cells cells;
      epilogue.fetch(cells, 0, row, vector);
      epilogue.finish(sums[y][x], columns, cells, 0, row, vector);
    }
  }
}
